//! Reads and writes the knobs of a host.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_sys::ethtool;

use crate::settings::knob::{self, Knob, NONE, OFF, ON};

pub const CGROUPS: &str = "sys/fs/cgroup";
pub const OWN_CGROUP: &str = "sys/fs/cgroup/corewise";
pub const POLICIES: &str = "sys/devices/system/cpu/cpufreq";
const INTERRUPTS: &str = "sys/kernel/irq";

/// The kernel's request for a policy that nobody has capped: `FREQ_QOS_MAX_DEFAULT_VALUE`.
const UNCAPPED: &str = "2147483647";
/// The processes of a killed run take a moment to leave their cgroup, and a reset NIC to find its link.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Host {
    pub(crate) root: PathBuf,
}

impl Host {
    pub fn this() -> Self {
        Self::under(Path::new("/"))
    }

    /// The host whose `proc`, `run`, `sys` and `var` are in this folder. Nothing outside it is ever written.
    pub fn under(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub(crate) fn read(&self, knob: &Knob) -> io::Result<String> {
        let text = || self.text(&self.file(knob)?);
        let switch = |on| if on { ON } else { OFF }.to_owned();
        match knob {
            Knob::Quota if !self.root.join(OWN_CGROUP).exists() => Ok(NONE.to_owned()),
            Knob::CpuController => Ok(switch(text()?.split(' ').any(|name| name == "cpu"))),
            Knob::Online { .. } => Ok(switch(text()? == "1")),
            Knob::Queues { nic } => Ok(self.queues(nic)?.count.to_string()),
            Knob::Rss { nic } => Ok(knob::from_table(&ethtool::rss_table(self.driver_of(nic)?)?)),
            Knob::Rps { .. } | Knob::Xps { .. } => knob::from_mask(&text()?),
            _ => text(),
        }
    }

    pub(crate) fn holds(&self, knob: &Knob, value: &str) -> bool {
        self.read(knob).is_ok_and(|found| knob.agrees(value, &found))
    }

    /// Writes it and reads it back.
    pub(crate) fn set(&self, knob: &Knob, value: &str) -> io::Result<()> {
        self.write(knob, value)?;
        if self.holds(knob, value) {
            return Ok(());
        }
        Err(io::Error::other(format!("{knob} reads back as {}", self.read(knob)?)))
    }

    /// Writes an old value back.
    pub(crate) fn put_back(&self, knob: &Knob, old: &str) -> io::Result<()> {
        match knob {
            // What reads back may be a lower limit that is not corewise's, such as a thermal one.
            Knob::Frequency { .. } => self.write(knob, old),
            _ => self.set(knob, old),
        }
    }

    /// Lifts a frequency cap, and says whether that raised the limit. A policy's file takes one request and shows the
    /// least of all limits, among them the firmware's, a thermal one and turbo being off. So only lifting the request
    /// tells whether the limit that is shown was requested.
    pub(crate) fn lift_cap(&self, knob: &Knob) -> io::Result<bool> {
        let limit = self.read(knob)?;
        self.write(knob, NONE)?;
        Ok(self.read(knob)? != limit)
    }

    fn request_frequency(&self, policy: usize, kilohertz: &str) -> io::Result<()> {
        self.put(&self.file(&Knob::Frequency { policy })?, kilohertz)?;
        // The kernel applies a request in the background, but at once when the governor is written, even unchanged.
        let governor = format!("{POLICIES}/policy{policy}/scaling_governor");
        self.text(&governor).map_or(Ok(()), |name| self.put(&governor, &name))
    }

    fn write(&self, knob: &Knob, value: &str) -> io::Result<()> {
        let put = |text: &str| self.put(&self.file(knob)?, text);
        let cgroup = self.root.join(OWN_CGROUP);
        match knob {
            Knob::Quota if value == NONE => {
                wait(PATIENCE, || !fs::remove_dir(&cgroup).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy));
                if cgroup.exists() { fs::remove_dir(&cgroup) } else { Ok(()) }
            }
            Knob::Quota => fs::create_dir_all(&cgroup).and_then(|()| put(value)),
            Knob::CpuController => put(if value == ON { "+cpu" } else { "-cpu" }),
            Knob::Online { .. } => put(if value == ON { "1" } else { "0" }),
            Knob::Frequency { policy } => self.request_frequency(*policy, if value == NONE { UNCAPPED } else { value }),
            Knob::Queues { nic } => self.set_queues(self.driver_of(nic)?, value.parse().map_err(io::Error::other)?),
            Knob::Rss { nic } => {
                // The driver's own table is best where it will do, since it follows later changes of the queues.
                ethtool::set_rss_table(self.driver_of(nic)?, &[])?;
                let own = ethtool::rss_table(nic)?;
                let table = knob::to_table(value, own.len())?;
                if table == own { Ok(()) } else { ethtool::set_rss_table(nic, &table) }
            }
            Knob::Rps { .. } | Knob::Xps { .. } => put(&knob::to_mask(value)?),
            _ => put(value),
        }
    }

    fn set_queues(&self, nic: &str, count: usize) -> io::Result<()> {
        let has_link = || self.text(&format!("sys/class/net/{nic}/operstate")).is_ok_and(|state| state == "up");
        let had_link = has_link();
        // A table that someone has set keeps the queues that it names.
        if ethtool::rss_table(nic).is_ok_and(|table| table.iter().any(|&queue| queue as usize >= count)) {
            ethtool::set_rss_table(nic, &[])?;
        }
        ethtool::set_queues(nic, count)?;
        wait(PATIENCE, || !had_link || has_link());
        Ok(())
    }

    pub(crate) fn queues(&self, nic: &str) -> io::Result<ethtool::Queues> {
        ethtool::queues(self.driver_of(nic)?)
    }

    /// A driver is reached by the NIC's name and not by a path, so a copy of a host must not lead to one.
    fn driver_of<'a>(&self, nic: &'a str) -> io::Result<&'a str> {
        if self.root == Path::new("/") { Ok(nic) } else { Err(ErrorKind::Unsupported.into()) }
    }

    /// Where it is, below the root.
    pub(crate) fn file(&self, knob: &Knob) -> io::Result<String> {
        Ok(match knob {
            Knob::Quota => format!("{OWN_CGROUP}/cpu.max"),
            Knob::CpuController => format!("{CGROUPS}/cgroup.subtree_control"),
            Knob::Online { cpu } => format!("sys/devices/system/cpu/cpu{cpu}/online"),
            Knob::Frequency { policy } => format!("{POLICIES}/policy{policy}/scaling_max_freq"),
            Knob::Queues { .. } | Knob::Rss { .. } => return Err(ErrorKind::Unsupported.into()),
            Knob::Interrupt { number, name } => {
                let is_it = |number: &u32| self.interrupt_name(*number) == *name;
                let namesakes = || self.interrupts().into_iter().filter(is_it).collect();
                match if is_it(number) || name.is_empty() { vec![*number] } else { namesakes() }[..] {
                    [number] => format!("proc/irq/{number}/smp_affinity_list"),
                    _ => return Err(ErrorKind::NotFound.into()),
                }
            }
            Knob::Rps { nic, queue } => format!("sys/class/net/{nic}/queues/rx-{queue}/rps_cpus"),
            Knob::Xps { nic, queue } => format!("sys/class/net/{nic}/queues/tx-{queue}/xps_cpus"),
            Knob::Sysctl { name } => format!("proc/sys/{}", name.replace('.', "/")),
        })
    }

    pub(crate) fn interrupts(&self) -> Vec<u32> {
        self.numbered("proc/irq", "")
    }

    pub(crate) fn interrupt(&self, number: u32) -> Knob {
        Knob::Interrupt { number, name: self.interrupt_name(number) }
    }

    fn interrupt_name(&self, number: u32) -> String {
        self.text(&format!("{INTERRUPTS}/{number}/actions")).unwrap_or_default()
    }

    /// How many queues of a NIC are in use in a `direction`, which is `rx-` or `tx-`.
    pub(crate) fn queues_in_use(&self, nic: &str, direction: &str) -> usize {
        self.numbered::<usize>(&format!("sys/class/net/{nic}/queues"), direction).len()
    }

    /// The CPUs that share each clock. cpufreq calls such a group a policy.
    pub(crate) fn clocks(&self) -> Vec<(usize, CpuList)> {
        let cpus = |policy| self.text(&format!("{POLICIES}/policy{policy}/affected_cpus")).ok();
        let clock = |policy| Some((policy, cpus(policy)?.replace(' ', ",").parse().ok()?));
        self.numbered(POLICIES, "policy").into_iter().filter_map(clock).collect()
    }

    pub(crate) fn runs(&self, program: &str) -> bool {
        let is_it = |pid: &u32| self.text(&format!("proc/{pid}/comm")).is_ok_and(|name| name == program);
        self.numbered("proc", "").iter().any(is_it)
    }

    pub(crate) fn names(&self, folder: &str) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
    }

    /// The numbers of the entries that are named by a `prefix` and a number, in order.
    pub(crate) fn numbered<N: std::str::FromStr + Ord>(&self, folder: &str, prefix: &str) -> Vec<N> {
        let mut numbers: Vec<N> =
            self.names(folder).filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
        numbers.sort();
        numbers
    }

    /// Its words, with one space between them.
    pub(crate) fn text(&self, file: &str) -> io::Result<String> {
        Ok(fs::read_to_string(self.root.join(file))?.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub(crate) fn put(&self, file: &str, text: &str) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).truncate(true).open(self.root.join(file))?;
        file.write_all(format!("{text}\n").as_bytes())
    }
}

/// Whether it came to hold in that time.
pub fn wait(patience: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() >= patience {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
