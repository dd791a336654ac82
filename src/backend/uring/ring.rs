//! The ring itself: setting it up, entering it, and the tags of its operations.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd};
use std::time::Duration;

use io_uring::types::{Fd, Fixed, Napi, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use crate::backend::interface::BusyPoll;

/// What an operation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    FirstRecv,
    Recv,
    /// A poll for the input of a connection in bulk mode.
    BulkPoll,
    QuickSend,
    /// A poll for room to send, and for errors on a connection that has no recv to report them.
    Watch,
    /// A poll of a listener.
    Listen,
    /// A poll of the eventfd, of the alarm or of a UDP socket.
    Wakeup,
    /// A cancel or a close, whose result changes nothing.
    Ignored,
}

impl Op {
    /// Indexed by the three low bits of a tag.
    const ALL: [Self; 8] = [
        Self::FirstRecv,
        Self::Recv,
        Self::BulkPoll,
        Self::QuickSend,
        Self::Watch,
        Self::Listen,
        Self::Wakeup,
        Self::Ignored,
    ];

    /// The tag of this operation on a slot or a listener. It needs no generation, because a slot
    /// is not used again until the last of its operations has completed.
    #[inline]
    pub(super) fn on(self, index: usize) -> u64 {
        (index as u64) << 3 | self as u64
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Completion {
    pub(super) op: Op,
    pub(super) index: usize,
    pub(super) result: i32,
    pub(super) flags: u32,
}

impl Completion {
    /// Whether the operation is over. A multishot one can end at any time.
    #[inline]
    pub(super) fn is_last(self) -> bool {
        !cqueue::more(self.flags)
    }
}

/// The table of registered sockets has this many slots for each entry of the ring. A slot takes 8
/// bytes.
const SLOTS_PER_ENTRY: u32 = 32;

pub(super) struct Ring {
    pub(super) inner: IoUring,
    on_runtime: bool,
    /// The size of the table of registered sockets.
    registered: usize,
    enter_flags: EnterFlags,
    /// Completions that have been taken from the ring.
    pub(super) completions: Vec<Completion>,
    /// The slot and the result of each quick send that has fallen short.
    pub(super) short_sends: Vec<(usize, i32)>,
    /// Why an entry could not be queued. The ring is of no use after that.
    broken: Option<io::Error>,
}

impl Ring {
    /// Sets up a ring. Only the calling thread may use it.
    pub(super) fn new(entries: u32, on_runtime: bool) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(entries * 4).setup_submit_all().setup_single_issuer();
        if on_runtime {
            // Deferred work would wake only a thread that sleeps in the ring itself.
            builder.setup_coop_taskrun().setup_taskrun_flag();
        } else {
            builder.setup_defer_taskrun();
        }
        let inner: IoUring = builder.build(entries)?;
        // Linux 6.0 takes these flags, but loses the count of a send that fails part-way.
        if on_runtime && !supports_6_1(&inner)? {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        // Otherwise an idle server shows as a CPU that waits for the disk.
        let no_iowait = inner.params().is_feature_no_iowait();
        let enter_flags = if no_iowait { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        let completions = Vec::with_capacity(entries as usize * 4);
        let short_sends = Vec::new();
        // Old kernels let go of a registered socket a second late, which would delay its close.
        // This feature came with Linux 6.10, well after that was mended.
        let size = entries * SLOTS_PER_ENTRY;
        let has_table = inner.params().is_feature_recvsend_bundle()
            && inner.submitter().register_files_sparse(size).is_ok();
        let registered = if has_table { size as usize } else { 0 };
        let mut ring = Self {
            inner,
            on_runtime,
            registered,
            enter_flags,
            completions,
            short_sends,
            broken: None,
        };
        // A seccomp filter may allow the set-up and deny this.
        ring.enter(Some(Duration::ZERO))?;
        Ok(ring)
    }

    pub(super) fn busy_poll(&self, settings: BusyPoll) -> io::Result<()> {
        let napi = Napi::new().set_busy_poll_timeout(settings.micros);
        self.inner.submitter().register_napi(&mut napi.set_prefer_busy_poll(settings.prefer))
    }

    /// Queues an entry, and submits those before it if the queue is full.
    ///
    /// # Safety
    ///
    /// All memory that `entry` points to stays in place until the operation is over.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller vouches for the entry.
        while unsafe { self.inner.submission().push(entry) }.is_err() {
            if let Err(error) = self.submit_all() {
                self.broken = Some(error);
                return;
            }
        }
    }

    /// Ends the operation with this tag, if it is still under way.
    pub(super) fn cancel(&mut self, tag: u64) {
        self.push_ignored(opcode::AsyncCancel::new(tag).build());
    }

    /// Closes `fd` after all that is queued for it has started.
    pub(super) fn close(&mut self, fd: impl IntoRawFd) {
        self.push_ignored(opcode::Close::new(Fd(fd.into_raw_fd())).build());
    }

    /// Enters a socket in the table, and returns whether that has worked.
    #[inline(never)]
    pub(super) fn register(&self, slot: usize, Fd(fd): Fd) -> bool {
        slot < self.registered
            && matches!(self.inner.submitter().register_files_update(slot as u32, &[fd]), Ok(1))
    }

    /// Removes a socket from the table, after all that is queued for it has started.
    pub(super) fn unregister(&mut self, slot: usize) {
        self.push_ignored(opcode::Close::new(Fixed(slot as u32)).build());
    }

    fn push_ignored(&mut self, entry: squeue::Entry) {
        let entry = entry.flags(squeue::Flags::SKIP_SUCCESS).user_data(Op::Ignored.on(0));
        // SAFETY: neither a cancel nor a close points to memory.
        unsafe { self.push(&entry) };
    }

    /// Submits all that is queued, waits for a completion, and takes all that there are.
    #[inline]
    pub(super) fn turn(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        if let Some(error) = self.broken.take() {
            return Err(error);
        }
        if !self.completions.is_empty() || !self.short_sends.is_empty() {
            self.enter(Some(Duration::ZERO))?;
        } else if !self.on_runtime || timeout != Some(Duration::ZERO) || self.needs_enter() {
            self.enter(timeout)?;
        }
        self.reap();
        // A quick send counts as done if it has no completion, so none may be left behind.
        while self.is_backed_up() {
            self.enter(Some(Duration::ZERO))?;
            self.reap();
        }
        Ok(())
    }

    /// Takes the completions of all the work that the kernel has deferred. An ordinary enter runs
    /// only 20 items of it, and more only if it waits for more.
    #[cold]
    pub(super) fn run_all_deferred(&mut self) -> io::Result<()> {
        if self.on_runtime {
            return Ok(());
        }
        let (wanted, no_time) = (self.inner.params().cq_entries() as usize, Timespec::new());
        let args = SubmitArgs::new().timespec(&no_time);
        let submitter = self.inner.submitter();
        ignore_transient(submitter.submit_with_args_and_flags(wanted, &args, self.enter_flags))?;
        self.reap();
        Ok(())
    }

    /// Submits all that is queued, and returns whether there are completions to take.
    pub(super) fn flush(&mut self) -> io::Result<bool> {
        if self.needs_enter() {
            self.enter(Some(Duration::ZERO))?;
        }
        let taken = !self.completions.is_empty() || !self.short_sends.is_empty();
        Ok(taken
            || self.broken.is_some()
            || self.needs_enter()
            || !self.inner.completion().is_empty())
    }

    /// Whether the kernel can complete a recv at any moment, and not only in an enter.
    pub(super) fn completes_at_any_time(&self) -> bool {
        self.on_runtime
    }

    /// Whether a completion waits, in the ring or taken from it.
    pub(super) fn has_completions(&mut self) -> bool {
        !self.completions.is_empty()
            || self.inner.submission().cq_overflow()
            || !self.inner.completion().is_empty()
    }

    #[cold]
    fn submit_all(&mut self) -> io::Result<()> {
        let queued = self.inner.submission().len() as u32;
        // SAFETY: there is no argument, and `push` has been promised that the entries are sound.
        ignore_transient(unsafe { self.inner.submitter().enter::<()>(queued, 0, 0, None) })?;
        if !self.inner.submission().is_empty() {
            self.reap();
            self.enter(Some(Duration::ZERO))?;
        }
        Ok(())
    }

    #[inline]
    fn is_backed_up(&mut self) -> bool {
        let queue = self.inner.submission();
        !queue.is_empty() || queue.cq_overflow()
    }

    fn needs_enter(&mut self) -> bool {
        self.is_backed_up() || self.inner.submission().taskrun()
    }

    #[inline]
    fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let queued = self.inner.submission().len() as u32;
        let submitter = self.inner.submitter();
        // Deferred work runs only in an enter that asks for events.
        let flags = (self.enter_flags | EnterFlags::GETEVENTS).bits();
        ignore_transient(match timeout {
            // SAFETY: there is no argument, and `push` has been promised that the entries are sound.
            None | Some(Duration::ZERO) => unsafe {
                submitter.enter::<()>(queued, timeout.is_none().into(), flags, None)
            },
            Some(timeout) => {
                let timeout = Timespec::from(timeout);
                let args = SubmitArgs::new().timespec(&timeout);
                submitter.submit_with_args_and_flags(1, &args, self.enter_flags)
            }
        })
    }

    #[inline]
    fn reap(&mut self) {
        for entry in self.inner.completion() {
            let (tag, result, flags) = (entry.user_data(), entry.result(), entry.flags());
            match (Op::ALL[tag as usize & 7], (tag >> 3) as usize) {
                (Op::QuickSend, index) => self.short_sends.push((index, result)),
                (op, index) => self.completions.push(Completion { op, index, result, flags }),
            }
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as `inner` lives.
        unsafe { BorrowedFd::borrow_raw(self.inner.as_raw_fd()) }
    }
}

fn supports_6_1(ring: &IoUring) -> io::Result<bool> {
    let mut probe = io_uring::Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    Ok(probe.is_supported(opcode::SendMsgZc::CODE))
}

/// Ignores the errors that go away by themselves: a signal, a timeout, a full completion queue and
/// a lack of memory.
#[inline]
fn ignore_transient(result: io::Result<usize>) -> io::Result<()> {
    match result.map_err(|error| (error.raw_os_error(), error)) {
        Ok(_) | Err((Some(libc::EINTR | libc::ETIME | libc::EBUSY | libc::EAGAIN), _)) => Ok(()),
        Err((_, error)) => Err(error),
    }
}
