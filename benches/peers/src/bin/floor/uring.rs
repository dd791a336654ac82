//! Multishot accept and receive on direct descriptors, with no completion for a send.

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::squeue::{Entry, Flags};
use io_uring::types::{BufRingEntry, Fd, Fixed};
use io_uring::{IoUring, cqueue, opcode};

use crate::epoll::send_flags;
use crate::{Canned, READ};

const CONNECTIONS: u32 = 16_384;
/// Few enough to stay in the CPU's cache.
const BUFFERS: usize = 128;

/// The user data of a receive is its connection's slot. These are the others.
const ACCEPTED: u64 = u64::MAX;
const IGNORED: u64 = u64::MAX - 1;

pub fn serve(listener: &TcpListener, mut canned: Canned) -> io::Result<()> {
    let mut ring: IoUring = IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_cqsize(1024)
        .build(256)?;
    let (mut submitter, mut submissions, mut completions) = ring.split();
    submitter.register_files_sparse(CONNECTIONS)?;
    submitter.register_ring_fd()?;
    let mut pool = Pool::new();
    // SAFETY: the entries are page-aligned, as many as stated, and never freed.
    unsafe { submitter.register_buf_ring_with_flags(pool.entries as u64, BUFFERS as u16, 0, 0)? };

    let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).allocate_file_index(true);
    let accept = accept.build().user_data(ACCEPTED);
    let mut accepting = false;
    loop {
        // A completion leads to two entries at most, and the accept may need one.
        let room = (submissions.capacity() - submissions.len()).saturating_sub(1) / 2;
        let mut push = |entry: &Entry| {
            // SAFETY: the only memory that an entry names is the replies, which are never freed.
            unsafe { submissions.push(entry) }.expect("room was counted");
        };
        for completion in completions.by_ref().take(room) {
            let (result, flags) = (completion.result(), completion.flags());
            match completion.user_data() {
                IGNORED => {}
                ACCEPTED if result < 0 => return Err(io::Error::from_raw_os_error(-result)),
                ACCEPTED => {
                    push(&receive(result as u32, canned.close));
                    accepting = cqueue::more(flags);
                }
                slot => {
                    let slot = slot as u32;
                    if let Some(id) = cqueue::buffer_select(flags) {
                        let output = canned.answer(pool.filled(id, result.max(0) as usize));
                        let send =
                            opcode::Send::new(Fixed(slot), output.as_ptr(), output.len() as _);
                        push(&unreported(
                            send.flags(send_flags(&canned).bits().cast_signed()).build(),
                        ));
                        pool.lend(id);
                    }
                    if cqueue::more(flags) {
                        continue;
                    }
                    if result == -libc::ENOBUFS || (result > 0 && !canned.close) {
                        push(&receive(slot, canned.close));
                    } else {
                        push(&unreported(opcode::Close::new(Fixed(slot)).build()));
                    }
                }
            }
        }
        if !std::mem::replace(&mut accepting, true) {
            push(&accept);
        }
        pool.publish();
        submissions.sync();
        completions.sync();
        match submitter.submit_and_wait(1) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        submissions.sync();
        completions.sync();
    }
}

fn receive(slot: u32, once: bool) -> Entry {
    let entry = if once {
        let recv = opcode::Recv::new(Fixed(slot), std::ptr::null_mut(), 0);
        recv.buf_group(0).build().flags(Flags::BUFFER_SELECT)
    } else {
        opcode::RecvMulti::new(Fixed(slot), 0).build()
    };
    entry.user_data(slot.into())
}

fn unreported(entry: Entry) -> Entry {
    entry.flags(Flags::SKIP_SUCCESS).user_data(IGNORED)
}

/// The buffers that the kernel receives into, and the ring that lends them. Neither is ever freed.
struct Pool {
    entries: *mut BufRingEntry,
    buffers: *mut [u8; READ],
    tail: u16,
}

impl Pool {
    fn new() -> Self {
        /// Aligned for the largest page that Linux uses.
        #[repr(C, align(65536))]
        struct Entries([u8; BUFFERS * size_of::<BufRingEntry>()]);

        let entries = Box::into_raw(Box::new(Entries([0; _]))).cast();
        let buffers = vec![[0; READ]; BUFFERS].leak().as_mut_ptr();
        let mut pool = Self { entries, buffers, tail: 0 };
        (0..BUFFERS as u16).for_each(|id| pool.lend(id));
        pool
    }

    /// What a completion says that the kernel put in buffer `id`.
    fn filled(&self, id: u16, len: usize) -> &[u8] {
        // SAFETY: the index is in bounds, and the kernel leaves the buffer alone until `lend`.
        let buffer = unsafe { &*self.buffers.add(usize::from(id) % BUFFERS) };
        &buffer[..len]
    }

    fn lend(&mut self, id: u16) {
        // SAFETY: the index is in bounds, and the kernel reads no entry past the published tail.
        let entry = unsafe { &mut *self.entries.add(usize::from(self.tail) % BUFFERS) };
        entry.set_addr(self.buffers.wrapping_add(id.into()) as u64);
        entry.set_len(READ as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    fn publish(&self) {
        // SAFETY: the tail is an aligned `u16` in the first entry, and only this line writes it.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}
