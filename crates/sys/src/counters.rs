//! Counters in memory that several processes share.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::{io, ptr, slice};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct SharedCounters {
    memory: OwnedFd,
    start: *mut AtomicU64,
    count: usize,
}

// SAFETY: the pointer is to a mapping that this value owns and that any thread may unmap.
unsafe impl Send for SharedCounters {}
// SAFETY: the mapping is reached only as atomics.
unsafe impl Sync for SharedCounters {}

impl SharedCounters {
    /// Creates `count` counters at zero, starting at a page boundary.
    pub fn new(count: usize) -> io::Result<Self> {
        let memory = memfd_create("counters", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&memory, (count * size_of::<AtomicU64>()) as u64)?;
        fcntl_add_seals(&memory, SealFlags::SHRINK)?;
        Self::open(memory)
    }

    /// Maps the counters behind a descriptor that another process passed.
    pub fn open(memory: OwnedFd) -> io::Result<Self> {
        if !fcntl_get_seals(&memory)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("shared counters must be sealed against shrinking"));
        }
        let count = fstat(&memory)?.st_size as usize / size_of::<AtomicU64>();
        let (bytes, access) = (count * size_of::<AtomicU64>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing that is mapped already is touched.
        let start = unsafe { mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, &memory, 0)? };
        Ok(Self { memory, start: start.cast(), count })
    }
}

impl Deref for SharedCounters {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page, lives as long as `self`, and cannot shrink; any bits are a counter.
        unsafe { slice::from_raw_parts(self.start, self.count) }
    }
}

impl AsFd for SharedCounters {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.memory.as_fd()
    }
}

impl Drop for SharedCounters {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start.cast(), self.count * size_of::<AtomicU64>()) };
    }
}
