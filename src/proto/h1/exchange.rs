//! One request that an async handler answers, from its first poll to the last byte both ways.

use std::net::SocketAddr;
use std::task::{Context, Poll, Waker};

use http::{Method, Response, StatusCode, Version};

use super::Ending;
use super::connection::SMALL_HEAD;
use super::download::Download;
use super::refusal::{BODY_TIMEOUT, Refusal};
use super::service::{Link, Shared};
use super::switch::Opener;
use super::upload::Upload;
use super::wake::Wakeup;
use crate::buffer::Reservation;
use crate::handler::{
    AsyncHandler, AsyncRequest, Body, Error, Framing, Persistence, Request, RequestBody,
    ResponseFuture, copy_head, panic, report_broken_body,
};
use crate::metrics::{ABANDONED, Observer, Record, TimedOut};
use crate::router::Route;
use crate::sys::Time;

enum Stage {
    /// The handler has not been polled yet.
    Fresh(ResponseFuture),
    Waiting(ResponseFuture),
    /// This is to be the answer.
    Failed(Error),
    /// The handler has returned, and its response's head is being written.
    Starting,
    Sending(Download),
    /// A 101 is out.
    Switching(Opener),
    Sent,
}

pub(super) enum Progress {
    Pending,
    /// The next request may follow.
    Done,
    Over(Ending),
    Switch(Opener),
}

pub(super) struct Exchange {
    stage: Stage,
    upload: Option<Upload>,
    framing: Framing,
    version: Version,
    /// The field lines that wrappers have set.
    fields: Vec<u8>,
    handler_deadline: Time,
    cancel_on_close: bool,
    wakeup: Option<Wakeup>,
    status: StatusCode,
    body_bytes: u64,
    /// Until the observer has been told, if there is one.
    label: Option<Box<Label>>,
    /// For the handler's copy of a large head.
    _head: Option<Box<Reservation>>,
}

struct Label {
    observer: Observer,
    method: Method,
    target: Vec<u8>,
    peer: Option<SocketAddr>,
    started: Time,
}

impl Exchange {
    /// Takes over from the inline handler whose draft is still in `shared`.
    pub(super) fn new(
        handler: &AsyncHandler,
        route: &Route,
        request: &Request<'_>,
        set_body: impl FnOnce(&mut RequestBody, &Shared),
        framing: Framing,
        shared: &mut Shared,
    ) -> Self {
        let head = request.head;
        let mut passed = AsyncRequest::default();
        set_body(passed.body_mut(), shared);
        let is_large = head.len() > SMALL_HEAD;
        let copied = if is_large && head.len() > shared.budget.available() {
            shared.count_refusal(&Refusal::NO_MEMORY);
            Err(Refusal::NO_MEMORY.into())
        } else {
            copy_head(request, &mut passed, &mut shared.spares, route.decodes)
        };
        let call = || copied.map(|()| (handler.0)(passed));
        let answer = panic::catch(call).unwrap_or_else(|_| Err(shared.panicked()));
        let label = |observer| {
            let (method, target) = (head.method.clone(), request.raw[head.target()].to_vec());
            Box::new(Label { observer, method, target, peer: *request.peer, started: shared.now })
        };
        Self {
            stage: answer.map_or_else(Stage::Failed, Stage::Fresh),
            upload: None,
            framing,
            version: head.version,
            fields: shared.draft.fields.clone(),
            handler_deadline: shared.now + route.timeout.unwrap_or(shared.limits.handler_timeout),
            cancel_on_close: route.cancel_on_close.unwrap_or(shared.cancel_on_close),
            wakeup: None,
            status: ABANDONED,
            body_bytes: 0,
            label: shared.observer.clone().map(label),
            _head: is_large.then(|| Box::new(Reservation::of(head.len(), &shared.budget))),
        }
    }

    pub(super) fn with_upload(mut self: Box<Self>, upload: Upload) -> Box<Self> {
        self.upload = Some(upload);
        self
    }

    pub(super) fn deadline(&self, shared: &Shared) -> Time {
        let body = self.upload.as_ref().map_or(Time::NEVER, |upload| upload.deadline(shared));
        body.min(self.handler_deadline)
    }

    /// Acts on a deadline that has passed. [`advance`](Self::advance) has to follow.
    pub(super) fn expire(&mut self, shared: &Shared) {
        if self.handler_deadline <= shared.now {
            self.set_stage(Stage::Failed(handler_timeout(shared)));
            // Its task holds the body until the runtime drops it, but nobody will read on.
            if self.upload.take().is_some() {
                self.framing.persistence = Persistence::Close;
            }
        } else {
            self.fail_upload(BODY_TIMEOUT, shared);
        }
    }

    /// Tries to finish a request that is whole, which most do without ever needing a waker.
    /// `is_last` says that no input is behind it.
    pub(super) fn first_step(
        &mut self,
        is_last: bool,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> Progress {
        let broken = self.reply(is_last, Waker::noop(), shared, link);
        self.progress(broken)
    }

    /// Does all that can be done now. Request body is consumed from the front of `input`.
    pub(super) fn advance(
        &mut self,
        input: &mut &[u8],
        ended: bool,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> Progress {
        let wakeup = self.wakeup.take().unwrap_or_else(|| Wakeup::new(&shared.wakes, link.token));
        let progress = wakeup.run(|waker| {
            self.feed(input, ended, waker, shared, link);
            let broken = self.reply(self.upload.is_some() || input.is_empty(), waker, shared, link);
            Some(self.progress(broken)).filter(|it| !matches!(it, Progress::Pending))
        });
        self.wakeup = Some(wakeup);
        match progress {
            Some(progress) => progress,
            None if ended && self.cancel_on_close => Progress::Over(self.ending_if_cut()),
            None => Progress::Pending,
        }
    }

    /// Whether the handler has yet to return, and is to go on if its client has left.
    pub(super) fn has_handler_to_finish(&self) -> bool {
        matches!(self.stage, Stage::Fresh(_) | Stage::Waiting(_)) && !self.cancel_on_close
    }

    /// How to end the connection now, so that the client cannot take its reply for complete.
    pub(super) fn ending_if_cut(&self) -> Ending {
        match &self.stage {
            Stage::Sending(download) => download.broken(),
            _ => Ending::Linger,
        }
    }

    /// [`poll_reply`](Self::poll_reply), safe from panics in the handler and in its body.
    fn reply(
        &mut self,
        is_last: bool,
        waker: &Waker,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> Option<Ending> {
        let (in_place, mut broken) = (shared.executor.in_place, None);
        let mut poll = || broken = self.poll_reply(is_last, waker, shared, link);
        if panic::catch(|| in_place(&mut poll)).is_err() {
            let error = shared.panicked();
            match &self.stage {
                Stage::Sending(download) => broken = Some(download.broken()),
                Stage::Sent => {}
                _ => {
                    self.set_stage(Stage::Failed(error));
                    self.poll_reply(is_last, waker, shared, link);
                }
            }
        }
        broken
    }

    fn progress(&mut self, broken: Option<Ending>) -> Progress {
        match (broken, &self.stage, &self.upload, self.framing.persistence) {
            (Some(ending), ..) => {
                self.observe();
                Progress::Over(ending)
            }
            (_, Stage::Switching(_), ..) => match std::mem::replace(&mut self.stage, Stage::Sent) {
                Stage::Switching(opener) => Progress::Switch(opener),
                _ => Progress::Done,
            },
            (_, Stage::Sent, None, Persistence::Close) => Progress::Over(Ending::Linger),
            (_, Stage::Sent, None, _) => Progress::Done,
            _ => Progress::Pending,
        }
    }

    fn feed(
        &mut self,
        input: &mut &[u8],
        ended: bool,
        waker: &Waker,
        shared: &Shared,
        link: &mut Link<'_>,
    ) {
        match self.upload.as_mut().map(|upload| upload.feed(input, ended, waker, shared, link.out))
        {
            None | Some(Ok(false)) => {}
            Some(Ok(true)) => self.upload = None,
            Some(Err(refusal)) => self.fail_upload(refusal, shared),
        }
    }

    fn fail_upload(&mut self, refusal: Refusal, shared: &Shared) {
        if let Some(upload) = self.upload.take() {
            upload.fail(refusal, shared);
            self.framing.persistence = Persistence::Close;
        }
    }

    /// Returns how to end the connection if the response has broken off.
    fn poll_reply(
        &mut self,
        is_last: bool,
        waker: &Waker,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) -> Option<Ending> {
        let cx = &mut Context::from_waker(waker);
        if let Poll::Ready(result) = self.poll_handler(cx, shared) {
            self.start_response(result, is_last, waker, shared, link);
        }
        let Stage::Sending(download) = &mut self.stage else { return None };
        match download.poll(cx, link, &mut self.body_bytes) {
            Poll::Pending => {}
            Poll::Ready(Ok(())) => self.finish(),
            Poll::Ready(Err(cause)) => {
                report_broken_body(cause);
                return Some(download.broken());
            }
        }
        None
    }

    fn poll_handler(
        &mut self,
        cx: &mut Context<'_>,
        shared: &Shared,
    ) -> Poll<Result<Response<Body>, Error>> {
        if let Stage::Fresh(answer) | Stage::Waiting(answer) = &mut self.stage
            && let Poll::Ready(result) = answer.as_mut().poll(cx)
        {
            self.stage = Stage::Starting;
            return Poll::Ready(result);
        }
        match std::mem::replace(&mut self.stage, Stage::Starting) {
            Stage::Failed(error) => Poll::Ready(Err(error)),
            Stage::Fresh(answer) => {
                // Only a future that has to wait is worth a task.
                self.stage = Stage::Waiting((shared.executor.detach)(answer));
                self.poll_handler(cx, shared)
            }
            stage => {
                self.stage = stage;
                Poll::Pending
            }
        }
    }

    fn start_response(
        &mut self,
        mut result: Result<Response<Body>, Error>,
        is_last: bool,
        waker: &Waker,
        shared: &mut Shared,
        link: &mut Link<'_>,
    ) {
        self.handler_deadline = Time::NEVER;
        let abandoned = self.upload.take_if(|upload| !upload.goes_on(waker, link.out)).is_some();
        if abandoned || shared.draining && is_last {
            self.framing.persistence = Persistence::Close;
        }
        shared.draft.begin(self.framing);
        shared.draft.restore(&self.fields);
        if let Ok(response) = &mut result
            && response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some(opener) = response.body_mut().take_protocol()
        {
            Download::switch(response, shared, link.out);
            (self.status, self.stage) = (response.status(), Stage::Switching(opener));
            shared.counters.replied(self.status);
            return self.observe();
        }
        let started = match result {
            Ok(ref mut response) => Download::start(response, self.version, shared, link.out),
            Err(error) => Err(error),
        };
        if let Err(error) = &started {
            shared.write_error(error, link.out);
        }
        (self.status, self.framing) = (shared.draft.status, shared.draft.framing);
        shared.counters.replied(self.status);
        match started {
            Ok(Some(download)) => self.stage = Stage::Sending(download),
            Ok(None) | Err(_) => {
                self.body_bytes = shared.draft.finished.unwrap_or(0);
                self.finish();
            }
        }
    }

    fn finish(&mut self) {
        self.set_stage(Stage::Sent);
        self.observe();
    }

    fn observe(&mut self) {
        if let Some(label) = self.label.take() {
            let Label { ref observer, ref method, ref target, peer, started } = *label;
            let Self { version, status, body_bytes, .. } = *self;
            observer(&Record { method, target, version, peer, status, body_bytes, started });
        }
    }

    /// A future or a body runs its user's code when it is dropped, too.
    #[inline]
    fn set_stage(&mut self, stage: Stage) {
        let _ = panic::contain(|| self.stage = stage);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Sent) {
            self.finish();
        }
    }
}

/// Counts a handler that has run out of time, and returns what its client gets.
pub(crate) fn handler_timeout(shared: &Shared) -> Error {
    shared.counters.timed_out(TimedOut::Handler);
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "the handler did not answer in time")
}
