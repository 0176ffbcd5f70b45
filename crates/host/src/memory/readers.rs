//! Pinned threads that each read their own buffer during the same time windows.

use std::time::{Duration, Instant};
use std::{io, thread};

use corewise_model::cpus::CpuList;
use corewise_model::results::Interval;
use corewise_model::results::host::ReadBandwidth;
use corewise_model::units::Share;
use corewise_sys::memory_read::{CHUNK_BYTES, LoadWidth, ReadBuffer};
use corewise_sys::{cpu_clock, pinned_threads};

const REPEATS: usize = 10;
/// The 97.5% quantile of Student's t for `REPEATS` samples.
const T_QUANTILE: f64 = 2.262;
/// The time allowed for each thread to start and migrate to its CPU before a window opens.
const STARTUP_PER_THREAD: Duration = Duration::from_micros(500);

pub struct ReaderThreads {
    cpus: CpuList,
    node: Option<usize>,
    buffers: Vec<ReadBuffer>,
}

struct WindowResult {
    gigabytes_per_second: f64,
    /// The share of the window during which the threads were on a CPU.
    ran: f64,
}

impl ReaderThreads {
    /// Divides `bytes` among `cpus`. The pages are bound to `node`, or else placed by first touch from `touch_cpus` in
    /// turn.
    pub fn new(cpus: &CpuList, touch_cpus: &CpuList, node: Option<usize>, bytes: u64) -> io::Result<Self> {
        let touch_cpus = touch_cpus.iter().cycle().take(cpus.len()).map(|&cpu| (cpu, ()));
        let buffers = pinned(touch_cpus, node, |()| ReadBuffer::new(bytes as usize / cpus.len()))?;
        Ok(Self { cpus: cpus.clone(), node, buffers })
    }

    /// The bandwidth, and the share of the time that the threads ran. Ordinary and vector loads alternate, so that both
    /// see the same conditions.
    pub fn measure(&mut self, duration: Duration) -> io::Result<(ReadBandwidth, Share)> {
        let length = duration / REPEATS as u32;
        // A warm-up window raises the CPU frequency, and evicts what the first touch left in the cache.
        self.window(LoadWidth::Ordinary, length)?;
        let (mut ordinary, mut vector) = (Vec::new(), Vec::new());
        for _ in 0..REPEATS {
            ordinary.push(self.window(LoadWidth::Ordinary, length)?);
            if LoadWidth::Vector.is_available() {
                vector.push(self.window(LoadWidth::Vector, length)?);
            }
        }
        let bandwidth = ReadBandwidth {
            cores: self.cpus.len(),
            cpus: self.cpus.clone(),
            buffer_bytes: self.buffers.iter().map(|buffer| buffer.bytes() as u64).sum(),
            ordinary: interval(&ordinary),
            vector: (!vector.is_empty()).then(|| interval(&vector)),
        };
        let ran = ordinary.iter().chain(&vector).map(|window| window.ran).sum();
        Ok((bandwidth, Share::of(ran, (ordinary.len() + vector.len()) as f64)))
    }

    fn window(&mut self, loads: LoadWidth, length: Duration) -> io::Result<WindowResult> {
        let start = Instant::now() + STARTUP_PER_THREAD * (self.cpus.len() as u32 + 2);
        let read = pinned(self.cpus.iter().copied().zip(&mut self.buffers), self.node, |buffer| {
            thread::sleep(start.saturating_duration_since(Instant::now()));
            let (before, mut bytes) = (cpu_clock::of_this_thread(), 0);
            while bytes == 0 || start.elapsed() < length {
                buffer.read(loads);
                bytes += CHUNK_BYTES;
            }
            Ok((bytes, (cpu_clock::of_this_thread() - before).as_secs_f64(), start.elapsed()))
        })?;
        let seconds = read.iter().map(|(.., elapsed)| elapsed.as_secs_f64()).fold(0.0, f64::max);
        Ok(WindowResult {
            gigabytes_per_second: read.iter().map(|(bytes, ..)| *bytes as f64).sum::<f64>() / seconds / 1e9,
            ran: read.iter().map(|(_, ran, _)| ran).sum::<f64>() / seconds / read.len() as f64,
        })
    }
}

/// Runs `work` on all items in parallel, each pinned to its CPU. With a `node`, the threads allocate there even if it
/// has no CPU, and NUMA balancing leaves their pages alone.
fn pinned<T: Send, R: Send>(
    items: impl Iterator<Item = (usize, T)>,
    node: Option<usize>,
    work: impl Fn(T) -> io::Result<R> + Sync,
) -> io::Result<Vec<R>> {
    let work = &work;
    pinned_threads::run(items.map(|(cpu, item)| (vec![cpu], Vec::from_iter(node), move || work(item))))
}

fn interval(windows: &[WindowResult]) -> Interval {
    let (rates, count) = (windows.iter().map(|window| window.gigabytes_per_second), REPEATS as f64);
    let mean = rates.clone().sum::<f64>() / count;
    let variance = rates.map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let margin = T_QUANTILE * (variance / count).sqrt();
    Interval { estimate: Some(mean), low: (mean - margin).max(0.0), high: Some(mean + margin) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_one_to_ten_is_the_textbook_one() {
        let windows: Vec<_> =
            (1..=10).map(|rate| WindowResult { gigabytes_per_second: rate.into(), ran: 1.0 }).collect();
        let found = interval(&windows).map(|value| (value * 100.0).round());
        assert_eq!(found, Interval { estimate: Some(550.0), low: 333.0, high: Some(767.0) });
    }
}
