//! The tests' allocator, which counts the live bytes that a thread has allocated while it was told to.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static IS_COUNTING: Cell<bool> = const { Cell::new(false) };
    static LIVE: Cell<usize> = const { Cell::new(0) };
}

/// The bytes that were allocated while this thread counted, and that it has not freed.
pub(crate) fn live_bytes() -> usize {
    LIVE.get()
}

/// Turns counting on or off for the calling thread, until it is dropped.
pub(crate) struct Counting(bool);

impl Counting {
    pub(crate) fn set(is_on: bool) -> Self {
        Self(IS_COUNTING.replace(is_on))
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        IS_COUNTING.set(self.0);
    }
}

/// Each block has one more byte at its end, which says whether it counts.
struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn with_mark(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + 1, layout.align()).expect("no test allocates so much")
}

/// # Safety
///
/// `block` is null, or has room for one byte after `size`.
unsafe fn mark(block: *mut u8, size: usize, counts: bool) -> *mut u8 {
    if !block.is_null() {
        // SAFETY: the caller vouches for the byte.
        unsafe { block.add(size).write(counts.into()) };
        LIVE.set(LIVE.get().wrapping_add(if counts { size } else { 0 }));
    }
    block
}

// SAFETY: every block comes from `System`, and goes back to it, with the layout of `with_mark`.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero, and includes the mark.
        unsafe { mark(System.alloc(with_mark(layout)), layout.size(), IS_COUNTING.get()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block has its mark, and the new one has room for it.
        unsafe {
            let counts = block.add(layout.size()).read() != 0;
            LIVE.set(LIVE.get().wrapping_sub(if counts { layout.size() } else { 0 }));
            mark(System.realloc(block, with_mark(layout), size + 1), size, counts)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block has its mark, and came from `System` with this layout.
        unsafe {
            let counts = block.add(layout.size()).read() != 0;
            LIVE.set(LIVE.get().wrapping_sub(if counts { layout.size() } else { 0 }));
            System.dealloc(block, with_mark(layout));
        }
    }
}
