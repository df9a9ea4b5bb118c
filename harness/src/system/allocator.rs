//! The binary's allocator: the system's, with huge pages for large blocks.
//!
//! Most systems give them only on request. Faulting small pages in takes longer than most of what is then done with a tensor.
//! It is a module of the binary, since a library must leave that choice to its user.

use std::alloc::{GlobalAlloc, Layout, System};

const HUGE_PAGE_BYTES: usize = 2 << 20;

struct WithHugePages;

#[global_allocator]
static ALLOCATOR: WithHugePages = WithHugePages;

/// Asks for the whole huge pages within a block, which may be null.
fn advised(block: *mut u8, size: usize) -> *mut u8 {
    let start = block.addr().next_multiple_of(HUGE_PAGE_BYTES);
    let len = (block.addr() + size).saturating_sub(start) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if len > 0 && !block.is_null() {
        // SAFETY: the pages are within the block, and this advice changes none of their bytes.
        unsafe { libc::madvise(block.with_addr(start).cast(), len, libc::MADV_HUGEPAGE) };
    }
    block
}

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for WithHugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller vouches.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller vouches.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as the caller vouches.
        advised(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller vouches.
        unsafe { System.dealloc(block, layout) }
    }
}
