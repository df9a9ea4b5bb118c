//! The binary's allocator: the system's, with huge pages for large blocks, and in a long run mimalloc for small ones.
//!
//! Most systems give huge pages only on request. Faulting small pages in takes longer than most of what is then done with a
//! tensor. Threads share glibc's first arena, which alone keeps a freed tensor for the next case, and small blocks are too many
//! for its lock. It is a module of the binary, since a library must leave these choices to its user.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::Ordering,
};

use libmimalloc_sys::{mi_any_heap_contains, mi_free, mi_malloc_aligned, mi_zalloc_aligned};

const SMALL_BYTES: usize = 64 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;

struct BySize;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

fn goes_to_mimalloc(layout: Layout) -> bool {
    layout.size() <= SMALL_BYTES && conform::FAVOURS_SPEED.load(Ordering::Relaxed)
}

fn is_from_mimalloc(block: *mut u8, layout: Layout) -> bool {
    // SAFETY: it takes any address.
    layout.size() <= SMALL_BYTES && unsafe { mi_any_heap_contains(block.cast()) }
}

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

// SAFETY: every block goes back to the allocator that it is from.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller vouches.
        unsafe {
            match goes_to_mimalloc(layout) {
                true => mi_malloc_aligned(layout.size(), layout.align()).cast(),
                false => advised(System.alloc(layout), layout.size()),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller vouches.
        unsafe {
            match goes_to_mimalloc(layout) {
                true => mi_zalloc_aligned(layout.size(), layout.align()).cast(),
                false => advised(System.alloc_zeroed(layout), layout.size()),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !is_from_mimalloc(block, layout) {
            // SAFETY: as the caller vouches.
            return advised(unsafe { System.realloc(block, layout, size) }, size);
        }
        // SAFETY: the caller vouches for the new layout, and both blocks hold the bytes that are copied.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                mi_free(block.cast());
            }
            moved
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller vouches.
        unsafe { if is_from_mimalloc(block, layout) { mi_free(block.cast()) } else { System.dealloc(block, layout) } }
    }
}
