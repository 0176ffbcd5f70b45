//! Opens the sampling events, and reads their records from one ring buffer for each CPU.

use std::io;

use corewise_host::files;
use corewise_model::counters::event::CYCLES;
use corewise_model::cpus::CpuList;
use corewise_model::profile::CostUnit;
use corewise_sys::affinity;
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, Clock, Counter, SampleFlag};

use super::records::PerfRecord;
use super::ring_buffer::{ReadableProcesses, RingBuffer};
use crate::profiler::counting::{Catalogue, EventSource, cpuinfo, cpuinfo_field};
use crate::profiler::{access, arch};

/// The sampling rate. It is not round, to avoid lockstep with the server's timers.
const SAMPLE_HZ: u64 = 99;
/// How much of the stack each sample copies. Frames beyond it are missing from the outer end of the chain.
const STACK_BYTES: u32 = 16 << 10;
/// The buffer sizes to try. An unprivileged user may always lock the second for each CPU.
const RING_BYTES: [usize; 2] = [1 << 20, 512 << 10];

pub struct Rings {
    pub unit: CostUnit,
    pub period: u64,
    pub with_kernel: bool,
    rings: Vec<RingBuffer>,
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
                rings.push(RingBuffer::new(cpu, builder.any_pid().enabled(true).build()?.sampled(bytes)?));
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
            rings.push(RingBuffer::new(cpu, ring));
        }
        Ok(Self { unit, period, with_kernel, rings, _threads: followers, pending: Vec::new() })
    }

    /// From now on, the samples of `processes` get their Python or PHP stacks.
    pub fn read_stacks_of(&self, processes: &ReadableProcesses) {
        self.rings.iter().for_each(|ring| ring.read_stacks_of(processes));
    }

    /// The records up to a past `moment`, with their times, sorted across all CPUs.
    pub fn until(&mut self, moment: u64) -> Vec<(u64, PerfRecord)> {
        let mut events = std::mem::take(&mut self.pending);
        events.extend(self.rings.iter().flat_map(RingBuffer::take));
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
    builder.mmap(true).mmap2(true).comm(true).comm_exec(true).task(true).wakeup_events(1);
    (builder, per_second / SAMPLE_HZ)
}

fn cycles_per_second() -> Option<f64> {
    let kilohertz = files::value::<f64>("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
    let current = || Some(cpuinfo_field(&cpuinfo(), "cpu MHz")?.parse::<f64>().ok()? * 1e6);
    kilohertz.map(|kilohertz| kilohertz * 1e3).or_else(current).filter(|&rate| rate > 1e8)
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
