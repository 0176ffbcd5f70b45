//! The host's counters: CPUs, interrupts, NICs, disks and TCP.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use corewise_host::interrupts::{Interrupt, Interrupts};
use corewise_model::telemetry::{CpuSeries, DiskSeries, NicQueueSeries, NicSeries, TcpSeries, TimeSeries};
use corewise_model::topology::{self, QueueInterrupt};

use crate::kernel_file::{counter, number_after, read};
use crate::series::{gauge, rate_of};

/// Rows of counters by name.
type CounterTable = BTreeMap<String, Vec<f64>>;

/// One file's table at each reading.
#[derive(Default)]
struct History(Vec<Result<CounterTable, String>>);

/// One row at each reading.
struct CounterRow<'a>(Vec<&'a [f64]>);

/// Successive readings of the host's counters.
pub struct HostLog {
    /// The folder that holds `proc` and `sys`.
    root: PathBuf,
    began: Instant,
    /// The time of each reading, in seconds since `began`.
    pub times: Vec<f64>,
    /// /proc/PID/net of the server, whose network namespace differs from corewise's if it is in a container.
    net: PathBuf,
    cpus: History,
    /// A row for each queue's interrupt, with a column for each of `interrupt_cpus`.
    interrupts: History,
    interrupt_cpus: Vec<usize>,
    nics: History,
    disks: History,
    tcp: History,
}

impl HostLog {
    pub fn new(root: &Path, began: Instant, server: Option<i32>) -> Self {
        let net = root.join(server.map_or("proc/net".to_owned(), |pid| format!("proc/{pid}/net")));
        let (times, cpus, interrupts, interrupt_cpus, nics, disks, tcp) = Default::default();
        let mut log =
            Self { root: root.to_owned(), began, times, net, cpus, interrupts, interrupt_cpus, nics, disks, tcp };
        log.read();
        log
    }

    pub fn read(&mut self) {
        self.times.push(self.began.elapsed().as_secs_f64());
        self.cpus.0.push(read(self.root.join("proc/stat")).map(|text| table(text.lines().filter_map(numbered_cpu), 0)));
        let listing = Interrupts::read(&self.root).map_err(|error| format!("/proc/interrupts: {error}"));
        self.interrupts.0.push(listing.map(|Interrupts { cpus, lines }| {
            self.interrupt_cpus = cpus;
            let row = |line: &Interrupt| (line.irq.to_string(), line.counts.iter().map(|&n| n as f64).collect());
            lines.iter().filter(|line| line.queue().is_some()).map(row).collect()
        }));
        let devices = read(self.root.join("proc/net/dev"));
        self.nics.0.push(devices.map(|text| table(text.replace(':', " ").lines().skip(2), 0)));
        self.disks.0.push(read(self.root.join("proc/diskstats")).map(|text| table(text.lines(), 2)));
        self.tcp.0.push(tcp(&self.net));
    }

    pub fn cpus(&self) -> usize {
        self.cpus.rows().map_or(0, |rows| rows.len())
    }

    pub fn cpu_series(&self) -> Result<Vec<CpuSeries>, String> {
        let cpu = |(id, row): (&str, CounterRow)| {
            // The columns are user, nice, system, idle, iowait, irq, softirq and steal.
            let all = row.sum(&[0, 1, 2, 3, 4, 5, 6, 7], 1.0);
            let [user, system, softirq, iowait, steal] =
                [&[0, 1][..], &[2], &[5, 6], &[4], &[7]].map(|columns| rate_of(&row.sum(columns, 1.0), &all));
            let id = id.parse().ok()?;
            (all.last() > all.first()).then_some(CpuSeries { id, user, system, softirq, iowait, steal })
        };
        let mut cpus: Vec<_> = self.cpus.rows()?.into_iter().filter_map(cpu).collect();
        cpus.sort_by_key(|cpu| cpu.id);
        if cpus.is_empty() { Err("the counters of /proc/stat did not move".to_owned()) } else { Ok(cpus) }
    }

    pub fn queue_series(&self, nics: &[topology::Nic]) -> Result<Vec<NicQueueSeries>, String> {
        let rows: BTreeMap<_, _> = self.interrupts.rows()?.into_iter().collect();
        let columns = Vec::from_iter(0..self.interrupt_cpus.len());
        let queue = |(nic, found): (&String, &QueueInterrupt)| {
            let row = rows.get(found.irq.to_string().as_str())?;
            let taken = |column: &&usize| row.sum(&[**column], 1.0).windows(2).map(|n| n[1] - n[0]).sum::<f64>() as u64;
            let cpu = self.interrupt_cpus[*columns.iter().max_by_key(taken)?];
            let interrupts = rate_of(&row.sum(&columns, 1.0), &self.times);
            let (queue, irq) = (found.queue, found.irq);
            (interrupts.mean > 0.0).then(|| NicQueueSeries { nic: nic.clone(), queue, irq, cpu, interrupts })
        };
        let all: Vec<_> = nics.iter().flat_map(|nic| nic.interrupts.iter().map(|found| (&nic.name, found))).collect();
        if all.is_empty() {
            return Err("no interrupt in /proc/interrupts is named for a queue of a NIC here".to_owned());
        }
        Ok(all.into_iter().filter_map(queue).collect())
    }

    pub fn nic_series(&self, nics: &[topology::Nic]) -> Result<Vec<NicSeries>, String> {
        let nic = |(name, row): (&str, CounterRow)| {
            let [received, sent] = [0, 8].map(|bytes| self.rate(&row, bytes, 8e-6));
            // A veth or a bridge reports a speed that does not limit it.
            let physical = nics.iter().find(|nic| nic.name == name && nic.device.is_some());
            let speed = physical.and_then(|nic| nic.megabits_per_second).map(f64::from);
            (received.mean + sent.mean > 0.0).then(|| NicSeries { name: name.to_owned(), speed, received, sent })
        };
        Ok(self.nics.rows()?.into_iter().filter_map(nic).collect())
    }

    pub fn disk_series(&self) -> Result<Vec<DiskSeries>, String> {
        let disk = |(name, row): (&str, CounterRow)| {
            let [read, written] = [2, 6].map(|sectors| self.rate(&row, sectors, 512e-6));
            let is_partition = || self.root.join("sys/class/block").join(name).join("partition").exists();
            let busy = self.rate(&row, 9, 1e-3);
            let is_active = read.mean + written.mean + busy.mean > 0.0;
            (is_active && !is_partition()).then(|| DiskSeries { name: name.to_owned(), read, written, busy })
        };
        Ok(self.disks.rows()?.into_iter().filter_map(disk).collect())
    }

    pub fn tcp_series(&self) -> Result<TcpSeries, String> {
        let (_, row) = self.tcp.rows()?.pop().ok_or("TCP was not read")?;
        let [listen_overflows, segments_sent, retransmits] = [0, 1, 2].map(|column| self.rate(&row, column, 1.0));
        Ok(TcpSeries { listen_overflows, segments_sent, retransmits, time_wait: gauge(&row.sum(&[3], 1.0)) })
    }

    fn rate(&self, row: &CounterRow, column: usize, unit: f64) -> TimeSeries {
        rate_of(&row.sum(&[column], unit), &self.times)
    }
}

impl History {
    /// The rows that are present in every reading, since CPUs and NICs can come and go.
    fn rows(&self) -> Result<Vec<(&str, CounterRow<'_>)>, String> {
        let tables = self.0.iter().map(Result::as_ref).collect::<Result<Vec<_>, _>>()?;
        let row = |name: &String| tables.iter().map(|table| table.get(name).map(Vec::as_slice)).collect::<Option<_>>();
        let names = tables.first().into_iter().flat_map(|first| first.keys());
        Ok(names.filter_map(|name| Some((name.as_str(), CounterRow(row(name)?)))).collect())
    }
}

impl CounterRow<'_> {
    fn sum(&self, columns: &[usize], unit: f64) -> Vec<f64> {
        self.0.iter().map(|row| columns.iter().filter_map(|&column| row.get(column)).sum::<f64>() * unit).collect()
    }
}

fn numbered_cpu(line: &str) -> Option<&str> {
    line.strip_prefix("cpu").filter(|rest| !rest.starts_with(' '))
}

/// Parses lines that have a name after `before_name` words, followed by counters.
fn table<'a>(lines: impl Iterator<Item = &'a str>, before_name: usize) -> CounterTable {
    let row = |line: &str| {
        let mut words = line.split_ascii_whitespace().skip(before_name);
        Some((words.next()?.to_owned(), words.map_while(counter).collect()))
    };
    lines.filter_map(row).collect()
}

fn tcp(net: &Path) -> Result<CounterTable, String> {
    let [netstat, snmp, sockstat] = ["netstat", "snmp", "sockstat"].map(|file| read(net.join(file)));
    let (netstat, snmp) = (netstat?, snmp?);
    let row = [
        section_counter(&netstat, "TcpExt:", "ListenOverflows"),
        section_counter(&snmp, "Tcp:", "OutSegs"),
        section_counter(&snmp, "Tcp:", "RetransSegs"),
        number_after(&sockstat?, "tw"),
    ];
    let row =
        row.into_iter().collect::<Option<_>>().ok_or_else(|| format!("{} lacks the counters of TCP", net.display()))?;
    Ok(CounterTable::from([(String::new(), row)]))
}

/// Reads a counter from a file in which each section has a line of names and a line of values.
fn section_counter(text: &str, section: &str, name: &str) -> Option<f64> {
    let mut lines = text.lines().filter(|line| line.starts_with(section));
    counter(lines.next()?.split(' ').zip(lines.next()?.split(' ')).find(|(heading, _)| *heading == name)?.1)
}

#[cfg(test)]
mod tests {
    use corewise_model::topology::QueueDirection;

    use super::*;

    fn history(texts: [&str; 2], before_name: usize) -> History {
        History(texts.map(|text| Ok(table(text.lines(), before_name))).into())
    }

    #[test]
    fn counters_become_shares_and_rates_in_their_units() {
        let log = HostLog {
            times: vec![0.0, 2.0],
            cpus: history(["10 0 0 0 0 0 0 0 0 0 0\n3 0 0 0 0 0 0 0 0", "10 50 10 40 30 10 20 20 20 7 7"], 0),
            interrupts: history(["40 9 0\n41 5 5", "40 19 30\n41 5 5"], 0),
            interrupt_cpus: vec![0, 3],
            nics: history(["x 0 0 0 0 0 0 0 0 0\ny 5", "x 1000000 1 0 0 0 0 0 0 250000000\ny 5"], 0),
            disks: history(["8 0 x 0 0 0 0 0 0 0 0 0 0", "8 0 x 1 0 2000 0 1 0 8000 0 0 1500"], 2),
            tcp: History(vec![Err("gone".to_owned())]),
            ..HostLog::new(Path::new("/"), Instant::now(), None)
        };
        let [CpuSeries { id: 10, user, system, softirq, iowait, steal }] = &log.cpu_series().unwrap()[..] else {
            panic!()
        };
        assert_eq!([user, system, softirq, iowait, steal].map(|series| series.mean), [0.3, 0.2, 0.2, 0.05, 0.1]);
        let interrupts =
            [(0, 41), (1, 40)].map(|(queue, irq)| QueueInterrupt { queue, irq, direction: QueueDirection::Both });
        let (name, device, interrupts) = ("x".to_owned(), Some("0000:3b:00.0".to_owned()), interrupts.into());
        let nics = [topology::Nic { name, device, interrupts, megabits_per_second: Some(1000), ..Default::default() }];
        let [queue] = &log.queue_series(&nics).unwrap()[..] else { panic!() };
        assert_eq!((queue.queue, queue.cpu, queue.interrupts.mean), (1, 3, 20.0));
        assert!(log.queue_series(&[]).is_err());
        let [nic] = &log.nic_series(&nics).unwrap()[..] else { panic!() };
        assert_eq!((nic.received.mean, nic.sent.mean, nic.speed), (4.0, 1000.0, Some(1000.0)));
        let [disk] = &log.disk_series().unwrap()[..] else { panic!() };
        assert_eq!((disk.read.mean, disk.written.mean, disk.busy.mean), (0.512, 2.05, 0.75));
        assert_eq!(log.tcp_series(), Err("gone".to_owned()));
    }
}
