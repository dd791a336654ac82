//! The means by which one worker answers requests. They serve one request after another.

use std::rc::Rc;
use std::time::SystemTime;

use super::tasks::Tasks;
use crate::buffer::Backlog;
use crate::handler::{Draft, RequestCopier};
use crate::message::PlainHeads;

pub(crate) struct Service {
    pub(crate) draft: Draft,
    /// HTTP/1.1 keeps these up to date.
    pub(crate) plain_heads: PlainHeads,
    pub(super) requests: RequestCopier,
    /// A buffer for a small reply while it is compressed.
    pub(super) compressed: Vec<u8>,
    /// A buffer in which a protocol can put a request's head together.
    pub(crate) decoded_head: Vec<u8>,
    /// A buffer for a head that has got an id, or whose cookies have been joined.
    pub(super) normalized_head: Vec<u8>,
    /// It takes the rest of an input whose slice of time has run out.
    pub(crate) spare_backlog: Option<Box<Backlog>>,
    /// Without a runtime there are none, and a connection polls a future itself until it is ready.
    pub(crate) tasks: Option<Rc<Tasks>>,
}

impl Service {
    pub(crate) fn new() -> Self {
        let mut draft = Draft::default();
        draft.set_date(SystemTime::now());
        Self {
            draft,
            plain_heads: PlainHeads::OUTDATED,
            requests: RequestCopier::default(),
            compressed: Vec::new(),
            decoded_head: Vec::new(),
            normalized_head: Vec::new(),
            spare_backlog: None,
            tasks: None,
        }
    }
}
