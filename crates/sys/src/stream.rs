//! Reads memory as fast as one kind of load allows. The loads are volatile, so no compiler drops or widens them.
#![allow(unsafe_code)]

use std::io;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// What one call of [`Buffer::read`] reads: short enough to stop on time, long enough to hide a look at the clock.
pub const STRETCH: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loads {
    /// Of 8 bytes.
    Ordinary,
    /// Of 32 bytes with AVX, and otherwise of 16.
    Vector,
}

impl Loads {
    pub fn is_available(self) -> bool {
        self == Self::Ordinary || cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
    }
}

/// Pages of its own, which an allocator might have handed out before on another NUMA node.
pub struct Buffer {
    start: *mut u8,
    stretches: usize,
    next: usize,
}

// SAFETY: nothing else points into the mapping.
unsafe impl Send for Buffer {}

impl Buffer {
    /// The calling thread writes every page, which puts them on its node.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let stretches = (bytes / STRETCH).max(1);
        let (length, access) = (stretches * STRETCH, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(null_mut(), length, access, MapFlags::PRIVATE) }?;
        // SAFETY: the mapping is this long, aligned to a page, and filled with zeros.
        let words = unsafe { std::slice::from_raw_parts_mut(start.cast::<u64>(), length / 8) };
        // No two pages are alike, or a hypervisor could merge them into one that the cache holds.
        let first = start.addr() as u64;
        words.chunks_exact_mut(512).zip(first..).for_each(|(page, number)| page[0] = number);
        Ok(Self { start: start.cast(), stretches, next: 0 })
    }

    pub fn bytes(&self) -> usize {
        self.stretches * STRETCH
    }

    /// Reads the next stretch. After the last comes the first, which has been out of the cache for longest.
    pub fn read(&mut self, loads: Loads) {
        let from = self.start.wrapping_add(self.next * STRETCH);
        self.next = (self.next + 1) % self.stretches;
        // SAFETY: the stretch lies in the mapping and begins on a page, and AVX is used only where it is found.
        unsafe {
            match loads {
                #[cfg(target_arch = "x86_64")]
                Loads::Vector if is_x86_feature_detected!("avx") => load_with_avx(from),
                #[cfg(target_arch = "x86_64")]
                Loads::Vector => load::<std::arch::x86_64::__m128i>(from),
                #[cfg(target_arch = "aarch64")]
                Loads::Vector => load::<std::arch::aarch64::uint64x2_t>(from),
                _ => load::<u64>(from),
            }
        }
    }
}

impl Drop for Buffer {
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
/// A stretch from `from` on must be readable and aligned for `T`, which any bits must be a value of.
#[inline(always)]
unsafe fn load<T: Copy>(from: *const u8) {
    let (mut at, end) = (from.cast::<T>(), from.wrapping_add(STRETCH).cast::<T>());
    while at < end {
        // SAFETY: a stretch holds a whole number of such fours, and the caller vouches for the rest.
        unsafe {
            at.read_volatile();
            at.add(1).read_volatile();
            at.add(2).read_volatile();
            at.add(3).read_volatile();
            at = at.add(4);
        }
    }
}
