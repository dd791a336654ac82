//! HTTP/1.1.

use anyhow::Result;

use super::{Checker, Dialogue, Expect};
use crate::workloads::Workload;

pub struct Http1<'a> {
    request: Vec<u8>,
    expect: &'a Expect,
    checker: Checker,
}

impl<'a> Http1<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self { request: workload.request(), expect: &workload.expect, checker: Checker::default() }
    }
}

impl Dialogue for Http1<'_> {
    fn ask(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.request);
    }

    fn feed(&mut self, input: &[u8], _out: &mut Vec<u8>) -> Result<usize> {
        self.checker.feed(input, self.expect)
    }
}
