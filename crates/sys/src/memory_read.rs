//! Reads memory as fast as possible, to measure bandwidth. The loads are volatile, so the compiler neither drops nor
//! widens them.
#![allow(unsafe_code)]

use std::io;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// The bytes that one [`ReadBuffer::read`] reads: few enough to stop on time, and enough to hide the cost of reading
/// the clock.
pub const CHUNK_BYTES: usize = 1 << 18;

/// The width of the load instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadWidth {
    /// 8 bytes.
    Ordinary,
    /// 32 bytes with AVX, and otherwise 16.
    Vector,
}

impl LoadWidth {
    pub fn is_available(self) -> bool {
        self == Self::Ordinary || cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
    }
}

/// Memory that is mapped directly, because the allocator might reuse pages from another NUMA node.
pub struct ReadBuffer {
    start: *mut u8,
    chunks: usize,
    next: usize,
}

// SAFETY: nothing else points into the mapping.
unsafe impl Send for ReadBuffer {}

impl ReadBuffer {
    /// Maps the memory and writes every page, which places it on the calling thread's NUMA node.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let chunks = (bytes / CHUNK_BYTES).max(1);
        let (length, access) = (chunks * CHUNK_BYTES, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(null_mut(), length, access, MapFlags::PRIVATE) }?;
        // SAFETY: the mapping is this long, aligned to a page, and filled with zeros.
        let words = unsafe { std::slice::from_raw_parts_mut(start.cast::<u64>(), length / 8) };
        // Make every page unique, or a hypervisor could deduplicate them into one page that stays in the cache.
        let first = start.addr() as u64;
        words.chunks_exact_mut(512).zip(first..).for_each(|(page, number)| page[0] = number);
        Ok(Self { start: start.cast(), chunks, next: 0 })
    }

    pub fn bytes(&self) -> usize {
        self.chunks * CHUNK_BYTES
    }

    /// Reads the next chunk. After the last comes the first, which has been out of the cache for longest.
    pub fn read(&mut self, width: LoadWidth) {
        let from = self.start.wrapping_add(self.next * CHUNK_BYTES);
        self.next = (self.next + 1) % self.chunks;
        // SAFETY: the chunk lies in the mapping and begins on a page, and AVX is used only where it is found.
        unsafe {
            match width {
                #[cfg(target_arch = "x86_64")]
                LoadWidth::Vector if is_x86_feature_detected!("avx") => load_with_avx(from),
                #[cfg(target_arch = "x86_64")]
                LoadWidth::Vector => load::<std::arch::x86_64::__m128i>(from),
                #[cfg(target_arch = "aarch64")]
                LoadWidth::Vector => load::<std::arch::aarch64::uint64x2_t>(from),
                _ => load::<u64>(from),
            }
        }
    }
}

impl Drop for ReadBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it.
        let _ = unsafe { munmap(self.start.cast(), self.bytes()) };
    }
}

/// # Safety
/// As for [`load`], on a processor with AVX.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn load_with_avx(from: *const u8) {
    // SAFETY: the caller vouches for it.
    unsafe { load::<std::arch::x86_64::__m256i>(from) }
}

/// # Safety
/// A chunk from `from` on must be readable and aligned for `T`, which any bits must be a value of.
#[inline(always)]
unsafe fn load<T: Copy>(from: *const u8) {
    let (mut at, end) = (from.cast::<T>(), from.wrapping_add(CHUNK_BYTES).cast::<T>());
    while at < end {
        // SAFETY: a chunk holds a whole number of such fours, and the caller vouches for the rest.
        unsafe {
            at.read_volatile();
            at.add(1).read_volatile();
            at.add(2).read_volatile();
            at.add(3).read_volatile();
            at = at.add(4);
        }
    }
}
