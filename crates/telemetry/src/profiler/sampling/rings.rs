//! Opens the sampling events, and reads their records from one ring buffer for each CPU.

use std::io;
use std::path::PathBuf;

use corewise_host::files;
use corewise_model::counters::event::CYCLES;
use corewise_model::cpus::CpuList;
use corewise_model::profile::CostUnit;
use corewise_sys::affinity;
use perf_event::data::{Record, SampleRegsAbi};
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};

use super::unwind::StackSample;
use crate::profiler::counting::{Catalogue, EventSource, cpuinfo, cpuinfo_field};
use crate::profiler::symbols::Region;
use crate::profiler::{access, arch};

/// The sampling rate. It is not round, to avoid lockstep with the server's timers.
const SAMPLE_HZ: u64 = 99;
/// How much of the stack each sample copies. Frames beyond it are missing from the outer end of the chain.
const STACK_BYTES: u32 = 16 << 10;
/// The buffer sizes to try. An unprivileged user may always lock the second for each CPU.
const RING_BYTES: [usize; 2] = [1 << 20, 512 << 10];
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

pub struct Rings {
    pub unit: CostUnit,
    pub period: u64,
    pub with_kernel: bool,
    rings: Vec<Sampler>,
    /// The events of single threads, which write to those rings.
    _threads: Vec<Counter>,
    /// Records that were read but are later than the time asked for.
    pending: Vec<(u64, PerfRecord)>,
}

/// Which threads are sampled.
#[derive(Clone, Copy)]
enum Coverage<'a> {
    /// Everything on the CPUs. This costs nothing at a context switch and is not biased to long-lived threads, but
    /// needs privilege.
    AllThreads,
    /// These threads, and all that they start.
    Threads(&'a [i32]),
}

impl Rings {
    /// Starts sampling in the best way that the CPU and this user's privilege allow.
    pub fn open(threads: &[i32], cpus: &CpuList) -> io::Result<Self> {
        let mut opened = Err(io::ErrorKind::Unsupported.into());
        for coverage in [Coverage::AllThreads, Coverage::Threads(threads)] {
            for unit in [CostUnit::Cycles, CostUnit::Nanoseconds] {
                for bytes in RING_BYTES {
                    opened = opened.or_else(|_: io::Error| Self::open_as(coverage, unit, bytes, cpus));
                }
            }
        }
        opened
    }

    fn open_as(coverage: Coverage, unit: CostUnit, bytes: usize, cpus: &CpuList) -> io::Result<Self> {
        let with_kernel = access::can_observe_kernel();
        let (mut builder, period) = sampled(unit);
        builder.exclude_kernel(!with_kernel).exclude_callchain_kernel(!with_kernel);
        let (mut rings, mut followers) = (Vec::new(), Vec::new());
        let catalogue = Catalogue::of_this_host();
        let threads = if let Coverage::Threads(threads) = coverage { threads } else { &[] };
        // Each event takes a descriptor, so a thread gets one only for the CPUs that it may run on.
        let own = |&thread: &i32| Some((thread, affinity::of_thread(thread).ok()?));
        let threads: Vec<_> = threads.iter().filter_map(own).collect();
        for &cpu in cpus.iter() {
            builder.one_cpu(cpu);
            // Each kind of core has its own code for cycles.
            if let (CostUnit::Cycles, Ok(EventSource::Threads(code))) =
                (unit, catalogue.source(CYCLES, &CpuList::from_iter([cpu])))
            {
                builder.attrs_mut().config = code.configs[0];
            }
            if let Coverage::AllThreads = coverage {
                rings.push(builder.any_pid().enabled(true).build()?.sampled(bytes)?);
                continue;
            }
            // An event that is never enabled owns the buffer.
            let ring = builder.clone().observe_self().build()?.sampled(bytes)?;
            for &(thread, _) in threads.iter().filter(|(_, own)| own.contains(&cpu)) {
                let follower = builder.clone().observe_pid(thread).inherit(true).enabled(true).build();
                if let Some(follower) = access::unless_ended(follower)? {
                    corewise_sys::perf_output::redirect(&follower, &ring)?;
                    followers.push(follower);
                }
            }
            rings.push(ring);
        }
        Ok(Self { unit, period, with_kernel, rings, _threads: followers, pending: Vec::new() })
    }

    /// The records up to a past `moment`, with their times, sorted across all CPUs.
    pub fn until(&mut self, moment: u64) -> Vec<(u64, PerfRecord)> {
        let mut events = std::mem::take(&mut self.pending);
        for ring in &mut self.rings {
            while let Some(record) = ring.next_record() {
                events.extend(event(&record));
            }
        }
        events.sort_by_key(|&(time, _)| time);
        self.pending = events.split_off(events.partition_point(|&(time, _)| time <= moment));
        events
    }
}

/// The sampling event and its period. A fixed period weights all samples equally, which the noise test assumes.
fn sampled(unit: CostUnit) -> (Builder<'static>, u64) {
    let (mut builder, per_second) = match unit {
        CostUnit::Cycles => (Builder::new(Hardware::CPU_CYCLES), cycles_per_second().unwrap_or(3e9) as u64),
        CostUnit::Nanoseconds => (Builder::new(Software::CPU_CLOCK), 1_000_000_000),
    };
    let parts = SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER;
    builder.sample(SampleFlag::TID | SampleFlag::TIME | parts).sample_period(per_second / SAMPLE_HZ);
    builder.sample_regs_user(arch::REGISTERS).sample_stack_user(STACK_BYTES).exclude_callchain_user(true);
    builder.exclude_idle(unit == CostUnit::Nanoseconds).clockid(Clock::MONOTONIC).sample_id_all(true);
    builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true);
    (builder, per_second / SAMPLE_HZ)
}

fn cycles_per_second() -> Option<f64> {
    let kilohertz = files::value::<f64>("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
    let current = || Some(cpuinfo_field(&cpuinfo(), "cpu MHz")?.parse::<f64>().ok()? * 1e6);
    kilohertz.map(|kilohertz| kilohertz * 1e3).or_else(current).filter(|&rate| rate > 1e8)
}

fn event(record: &perf_event::Record) -> Option<(u64, PerfRecord)> {
    let event = match record.parse_record().ok()? {
        Record::Sample(sample) => {
            let registers = sample.regs_user().filter(|registers| registers.abi == SampleRegsAbi::ABI_64);
            let taken = StackSample {
                pid: sample.pid()?.cast_signed(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs root and two cores"]
    fn a_thread_is_followed_only_on_its_own_cpus() {
        let cpus = affinity::allowed().unwrap();
        let followers = |own: &[usize]| {
            affinity::pin(own).unwrap();
            let thread = [rustix::thread::gettid().as_raw_pid()];
            let all = cpus.iter().copied().collect();
            Rings::open_as(Coverage::Threads(&thread), CostUnit::Nanoseconds, RING_BYTES[1], &all)
                .unwrap()
                ._threads
                .len()
        };
        assert_eq!([followers(&cpus[..1]), followers(&cpus)], [1, cpus.len()]);
    }
}
