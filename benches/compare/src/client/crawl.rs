//! HTTP/1.1 requests for every file of a site in turn.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::{Checker, Dialogue, Expect};
use crate::workloads::{Site, Workload};

/// It has one request in flight.
pub struct Crawl<'a> {
    workload: &'a Workload,
    site: Site,
    file: usize,
    expect: Expect,
    checker: Checker,
}

impl<'a> Crawl<'a> {
    /// The connections of one client start at even distances, so that they do not share files.
    pub fn new(workload: &'a Workload, site: Site) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let index = MADE.fetch_add(1, Ordering::Relaxed) % workload.connections;
        let file = index * site.files / workload.connections;
        Self { workload, site, file, expect: workload.expect.clone(), checker: Checker::default() }
    }
}

impl Dialogue for Crawl<'_> {
    fn ask(&mut self, out: &mut Vec<u8>) {
        self.file = (self.file + 1) % self.site.files;
        self.expect = Expect::Exactly(self.site.content(self.file).into());
        out.extend(self.workload.request_for(&format!("/{}", self.site.path(self.file))));
    }

    fn feed(&mut self, input: &[u8], _out: &mut Vec<u8>) -> Result<usize> {
        self.checker.feed(input, &self.expect)
    }
}
