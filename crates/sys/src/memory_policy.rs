//! Which NUMA nodes a thread's memory comes from.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::c_ulong;

/// The most nodes that a Linux kernel can be built for.
const MAX_NODES: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;

type Mask = [c_ulong; MAX_NODES / WORD_BITS];

/// Allocates the calling thread's new pages, including the page cache, from these nodes only.
pub(crate) fn bind(nodes: &[usize]) -> io::Result<()> {
    set(&mask(nodes))
}

/// Binds the memory of the process that `command` starts. Containers forbid that by default, and the process then
/// starts unbound, so the caller should read the policy back.
pub fn bind_at_start(command: &mut Command, nodes: &[usize]) {
    let mask = mask(nodes);
    // SAFETY: the closure makes one system call and does not allocate.
    unsafe { command.pre_exec(move || set(&mask).or(Ok(()))) };
}

/// A process's policy in the kernel's words: `default`, `bind:0-1`, `interleave:0,2`.
pub fn of_process(pid: i32) -> io::Result<String> {
    // The kernel walks the pages of each mapping that is read. The first is the program, with no policy of its own.
    let (file, mut line) = (File::open(format!("/proc/{pid}/numa_maps"))?, String::new());
    BufReader::with_capacity(64, file).read_line(&mut line)?;
    line.split_whitespace().nth(1).map(str::to_owned).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

fn mask(nodes: &[usize]) -> Mask {
    let mut mask = Mask::default();
    nodes.iter().filter(|&&node| node < MAX_NODES).for_each(|node| mask[node / WORD_BITS] |= 1 << (node % WORD_BITS));
    mask
}

fn set(mask: &Mask) -> io::Result<()> {
    // SAFETY: the kernel reads one bit fewer than it is told, which is all of `mask`.
    crate::check(unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, mask.as_ptr(), MAX_NODES + 1) })
}
