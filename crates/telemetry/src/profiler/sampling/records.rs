//! Parses the kernel's records.

use std::path::PathBuf;

use perf_event::data::{Record, SampleRegsAbi};

use super::unwind::StackSample;
use crate::profiler::symbols::Region;

/// `PERF_RECORD_MISC_COMM_EXEC`.
const MISC_COMM_EXEC: u16 = 1 << 13;
/// From `PERF_CONTEXT_MAX` on, a call chain's entries are markers.
const CONTEXT_MARKERS: u64 = -4095_i64 as u64;

pub enum PerfRecord {
    Sample(StackSample),
    Lost(u64),
    Forked { parent: i32, child: i32 },
    Executed { pid: i32 },
    Mapped { pid: i32, region: Region },
}

/// A record with its time. None if it is of no use.
pub fn parse(record: &perf_event::Record) -> Option<(u64, PerfRecord)> {
    let event = match record.parse_record().ok()? {
        Record::Sample(sample) => {
            let registers = sample.regs_user().filter(|registers| registers.abi == SampleRegsAbi::ABI_64);
            let taken = StackSample {
                pid: sample.pid()?.cast_signed(),
                thread: sample.tid()?.cast_signed(),
                interpreted: None,
                kernel: sample.callchain()?.iter().copied().filter(|&address| address < CONTEXT_MARKERS).collect(),
                registers: registers.map(|registers| registers.regs.to_vec()).unwrap_or_default(),
                stack: sample.stack_user().unwrap_or_default().to_vec(),
            };
            return Some((sample.time()?, PerfRecord::Sample(taken)));
        }
        Record::Lost(lost) => PerfRecord::Lost(lost.lost),
        Record::Fork(fork) if fork.pid != fork.ppid => {
            PerfRecord::Forked { parent: fork.ppid.cast_signed(), child: fork.pid.cast_signed() }
        }
        Record::Comm(comm) if record.misc() & MISC_COMM_EXEC != 0 => {
            PerfRecord::Executed { pid: comm.pid.cast_signed() }
        }
        Record::Mmap2(map) => {
            let (path, inode) = (PathBuf::from(map.filename_os()), map.ino()?);
            let (addresses, device) = (map.addr..map.addr.checked_add(map.len)?, (map.maj()?, map.min()?));
            let region = Region { addresses, offset: map.pgoff, device, inode, path };
            PerfRecord::Mapped { pid: map.pid.cast_signed(), region }
        }
        _ => return None,
    };
    // Every record but a sample ends in its time.
    Some((u64::from_ne_bytes(*record.to_contiguous().last_chunk()?), event))
}
