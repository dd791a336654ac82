//! A ring of buffers that the kernel picks from when it has bytes to deliver.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::BufRingEntry;

use super::ring::Ring;

/// The entries have to start a page, and aarch64 has pages of up to this size.
const PAGE: usize = 64 * 1024;

/// The gap after each buffer. Without it they would all start in the same few sets of the cache.
const STAGGER: usize = 192;

pub(super) struct Buffers {
    /// A page of entries, and then the buffers.
    memory: NonNull<u8>,
    layout: Layout,
    count: usize,
    size: usize,
    /// How much of each buffer the kernel may fill.
    offered: usize,
    tail: u16,
    /// What `tail` was when the pages were last discarded.
    discarded_at: u16,
}

impl Buffers {
    /// Allocates and registers `count` buffers of `size` bytes. `count` is a power of two.
    ///
    /// # Safety
    ///
    /// The result is not dropped while a recv on `ring` may still pick from `group`.
    pub(super) unsafe fn new(ring: &Ring, group: u16, count: u16, size: usize) -> io::Result<Self> {
        debug_assert!(count.is_power_of_two());
        assert!(usize::from(count) * size_of::<BufRingEntry>() <= PAGE);
        let layout = Layout::from_size_align(PAGE + usize::from(count) * (size + STAGGER), PAGE);
        let layout = layout.map_err(io::Error::other)?;
        // SAFETY: the size is not zero. The buffers stay untouched, and so cost nothing until used.
        let memory =
            NonNull::new(unsafe { alloc::alloc(layout) }).ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the entries lie within the allocation, and all zeros is a valid entry.
        unsafe { memory.cast::<BufRingEntry>().write_bytes(0, count.into()) };
        let mut buffers = Self {
            memory,
            layout,
            count: count.into(),
            size,
            offered: size,
            tail: 0,
            discarded_at: count,
        };
        for id in 0..count {
            buffers.give_back(id);
        }
        buffers.publish();
        let entries = memory.as_ptr().expose_provenance() as u64;
        // SAFETY: there are `count` entries on a page of their own, and the caller keeps them.
        unsafe { ring.inner.submitter().register_buf_ring_with_flags(entries, count, group, 0) }?;
        Ok(buffers)
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn offered(&self) -> usize {
        self.offered
    }

    /// Lets the kernel fill at most `len` bytes of each buffer, even in a recv that is armed already.
    pub(super) fn offer(&mut self, len: usize) {
        self.offered = len.min(self.size);
        for index in 0..self.count {
            let offered = self.offered as u32;
            self.entry(index).set_len(offered);
        }
    }

    /// Whether any buffer has been filled since the last [`discard`](Self::discard).
    pub(super) fn has_been_used(&self) -> bool {
        self.tail != self.discarded_at
    }

    /// Gives the buffers' pages back to the kernel.
    ///
    /// # Safety
    ///
    /// No buffer has bytes that are still needed, and the kernel fills none meanwhile.
    pub(super) unsafe fn discard(&mut self) {
        self.discarded_at = self.tail;
        let len = (self.layout.size() - PAGE) / PAGE * PAGE;
        // SAFETY: these are whole pages of the allocation, behind the entries.
        unsafe { libc::madvise(self.start(0).as_ptr().cast(), len, libc::MADV_DONTNEED) };
    }

    #[inline]
    fn entry(&mut self, index: usize) -> &mut BufRingEntry {
        // SAFETY: the index is masked. The kernel reads entries only while this thread is in it,
        // and the setters leave alone the field of the first entry that holds the tail.
        unsafe { self.memory.cast::<BufRingEntry>().add(index & (self.count - 1)).as_mut() }
    }

    #[inline]
    fn start(&self, id: u16) -> NonNull<u8> {
        // SAFETY: the id is masked, so the offset lies within the allocation.
        unsafe {
            self.memory.add(PAGE + (usize::from(id) & (self.count - 1)) * (self.size + STAGGER))
        }
    }

    /// # Safety
    ///
    /// A completion has reported `len` bytes in buffer `id`, which has not been given back since.
    #[inline]
    pub(super) unsafe fn filled(&mut self, id: u16, len: usize) -> &mut [u8] {
        debug_assert!(usize::from(id) < self.count && len <= self.size);
        // SAFETY: the kernel has written these bytes, and leaves them alone until they are given
        // back, which takes `&mut self`.
        unsafe { std::slice::from_raw_parts_mut(self.start(id).as_ptr(), len) }
    }

    /// Returns a buffer that a completion has handed out. [`publish`](Self::publish) has to follow.
    #[inline]
    pub(super) fn give_back(&mut self, id: u16) {
        let address = self.start(id).as_ptr().expose_provenance() as u64;
        let offered = self.offered as u32;
        let entry = self.entry(self.tail.into());
        entry.set_addr(address);
        entry.set_len(offered);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    #[inline]
    pub(super) fn publish(&mut self) {
        // SAFETY: the tail is an aligned `u16` inside the first entry, written only here.
        let tail = unsafe {
            AtomicU16::from_ptr(BufRingEntry::tail(self.memory.as_ptr().cast()).cast_mut())
        };
        tail.store(self.tail, Ordering::Release);
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout, and the kernel is done with it: see `new`.
        unsafe { alloc::dealloc(self.memory.as_ptr(), self.layout) };
    }
}
