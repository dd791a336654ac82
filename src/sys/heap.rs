//! How much free memory glibc's allocator keeps, and returning it to the kernel.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// Large blocks keep their number down, and small blocks take what those leave.
const BLOCK_SIZES: [usize; 3] = [8 << 20, 1 << 20, 256 << 10];
/// Bounds the time that taking them costs a worker, at a few microseconds each.
const MOST_BLOCKS: usize = 128;
/// A multiple of every page size.
const PAGE: usize = 64 * 1024;
const LEAST_SPARE: usize = 2 << 20;
/// Room for 16 bodies of the default limit's size.
const MOST_SPARE: usize = 16 << 20;

/// Has glibc keep `bytes` free at the end of a heap, within [`LEAST_SPARE`] and [`MOST_SPARE`].
///
/// At first it keeps 128 KiB, so a worker that allocates and frees more in each turn pays for fresh
/// pages in each turn. glibc raises that to twice the size of any mapped block that is freed, unless
/// the program has set its thresholds, which `mallopt` would overrule. From then on, smaller blocks
/// than the freed one come from a heap, in all threads, and get no mapping of their own.
pub(crate) fn keep_spare_memory(bytes: usize) {
    let size = bytes.clamp(LEAST_SPARE, MOST_SPARE) / 2;
    // SAFETY: the block comes from `malloc`, and is freed once. Null may be freed too.
    unsafe { libc::free(std::hint::black_box(libc::malloc(size))) };
}

/// Returns the free memory of all heaps to the kernel. glibc keeps all that lies below its last
/// live allocation. It can take long, and each heap is locked meanwhile.
pub(crate) fn trim_heaps() {
    // SAFETY: the call takes no pointer, and touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
}

/// The large free blocks of one thread's heap, whose pages any thread can discard.
///
/// `malloc_trim` leaves out the free end of every heap but the main thread's, and `free` keeps up
/// to 64 MiB there once it has seen a large block. Only an allocation by its own thread gets at it.
#[derive(Debug)]
pub(crate) struct FreeBlocks(Vec<Block>);

impl FreeBlocks {
    /// Allocates blocks until the calling thread's heap has to grow.
    pub(crate) fn take() -> Self {
        let mut blocks = Self(Vec::with_capacity(MOST_BLOCKS));
        blocks.fill();
        blocks
    }

    fn fill(&mut self) -> Option<()> {
        let statm = File::open("/proc/self/statm").ok()?;
        for size in BLOCK_SIZES {
            let before = writable_pages(&statm)?;
            while self.0.len() < MOST_BLOCKS {
                let Some(block) = Block::allocate(size) else { break };
                self.0.push(block);
                if writable_pages(&statm)? > before {
                    break;
                }
            }
        }
        Some(())
    }

    pub(crate) fn discard(&mut self) {
        self.0.drain(..).for_each(|block| block.discard_pages());
    }
}

/// The size of the process's private, writable mappings. gVisor does not tell it.
fn writable_pages(statm: &File) -> Option<u64> {
    let mut text = [0; 160];
    let len = statm.read_at(&mut text, 0).ok()?;
    let pages = str::from_utf8(&text[..len]).ok()?.split(' ').nth(5)?.parse().ok()?;
    (pages > 0).then_some(pages)
}

/// Memory from `malloc` itself, whichever allocator the program has chosen for Rust.
#[derive(Debug)]
struct Block {
    start: *mut libc::c_void,
    size: usize,
}

// SAFETY: a block has one owner, and any thread may free memory from `malloc`.
unsafe impl Send for Block {}

impl Block {
    fn allocate(size: usize) -> Option<Self> {
        // SAFETY: the call takes no pointer.
        let start = unsafe { libc::malloc(size) };
        (!start.is_null()).then(|| Self { start, size })
    }

    fn discard_pages(&self) {
        let skipped = self.start.addr().next_multiple_of(PAGE) - self.start.addr();
        let len = (self.size - skipped) / PAGE * PAGE;
        // SAFETY: these whole pages lie within the block, whose contents nothing reads.
        unsafe { libc::madvise(self.start.byte_add(skipped), len, libc::MADV_DONTNEED) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // Freeing a large block that has a mapping of its own would make glibc keep more from then
        // on, so the block shrinks first.
        // SAFETY: the block came from `malloc`, and is freed once. A failed `realloc` leaves it.
        unsafe {
            let shrunk = libc::realloc(self.start, PAGE);
            libc::free(if shrunk.is_null() { self.start } else { shrunk });
        }
    }
}
