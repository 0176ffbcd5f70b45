//! Reads the memory of another process.
#![allow(unsafe_code)]

use std::io;

/// Fills `buffer` from `address` in the process `pid`, which is not stopped. This needs the right to trace it.
pub fn read(pid: i32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, within its length, and checks the other process's address itself.
    let count = unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) };
    crate::check(count as i64)?;
    if count.cast_unsigned() == buffer.len() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
