//! A request body that a tower layer has put in the place of the server's.

use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::{BodyExt, LengthLimitError};

use super::error::BoxError;
use super::pipe::Pipe;
use crate::message::BodyError;

type Boxed = Pin<Box<dyn Body<Data = Bytes, Error = BodyError> + Send>>;

pub(super) struct LayerBody {
    /// The mutex is never locked. It keeps a request body `Sync`.
    body: Mutex<Boxed>,
    /// The pipe of the server's body, from which this one presumably reads.
    pub(super) pipe: Option<Pipe>,
}

impl LayerBody {
    pub(super) fn new<B>(body: B, pipe: Option<Pipe>) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self { body: Mutex::new(Box::pin(body.map_err(|error| explain(&error.into())))), pipe }
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        self.body.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll_frame(cx)
    }
}

fn explain(error: &BoxError) -> BodyError {
    let first: &(dyn StdError + 'static) = &**error;
    let mut chain = std::iter::successors(Some(first), |&error| error.source());
    let known = chain.find_map(|error| match error.downcast_ref::<BodyError>() {
        Some(own) => Some(own.clone()),
        None => error.is::<LengthLimitError>().then_some(BodyError::TOO_LARGE),
    });
    known.unwrap_or(BodyError::malformed("the request body could not be read"))
}
