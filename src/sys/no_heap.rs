//! musl returns freed memory to the kernel by itself.

pub(crate) fn keep_spare_memory(_bytes: usize) {}

pub(crate) fn trim_heaps() {}

#[derive(Debug)]
pub(crate) struct FreeBlocks;

impl FreeBlocks {
    pub(crate) fn take() -> Self {
        Self
    }

    pub(crate) fn discard(&mut self) {}
}
