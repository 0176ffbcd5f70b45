//! Reads and writes a host's tunables.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_sys::ethtool;

use crate::files;
use crate::settings::tunable::{self, NONE, OFF, ON, Tunable};

pub const CGROUPS: &str = "sys/fs/cgroup";
pub const COREWISE_CGROUP: &str = "sys/fs/cgroup/corewise";
pub const POLICIES: &str = "sys/devices/system/cpu/cpufreq";
const INTERRUPTS: &str = "sys/kernel/irq";

/// The kernel's request for a policy that nobody has capped: `FREQ_QOS_MAX_DEFAULT_VALUE`.
const UNCAPPED: &str = "2147483647";
/// The processes of a killed run take a moment to leave their cgroup, and a reset NIC to regain its link.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(15);

/// The kernel settings of this machine, or of a copy of its files in a folder.
#[derive(Clone, Debug)]
pub struct HostTunables {
    pub(crate) root: PathBuf,
}

impl HostTunables {
    pub fn this() -> Self {
        Self::under(Path::new("/"))
    }

    /// The host whose `proc`, `run`, `sys` and `var` are in this folder. Nothing outside it is ever written.
    pub fn under(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub(crate) fn read(&self, tunable: &Tunable) -> io::Result<String> {
        let text = || self.text(&self.file(tunable)?);
        let switch = |on| if on { ON } else { OFF }.to_owned();
        match tunable {
            Tunable::Quota if !self.root.join(COREWISE_CGROUP).exists() => Ok(NONE.to_owned()),
            Tunable::CpuController => Ok(switch(text()?.split(' ').any(|name| name == "cpu"))),
            Tunable::Online { .. } => Ok(switch(text()? == "1")),
            Tunable::Queues { nic } => Ok(self.queues(nic)?.count.to_string()),
            Tunable::Rss { nic } => Ok(tunable::from_table(&ethtool::rss_table(self.driver_of(nic)?)?)),
            Tunable::Rps { .. } | Tunable::Xps { .. } => tunable::from_mask(&text()?),
            _ => text(),
        }
    }

    pub(crate) fn has_value(&self, tunable: &Tunable, value: &str) -> bool {
        self.read(tunable).is_ok_and(|found| tunable.matches_value(value, &found))
    }

    /// Writes a value, and checks that it reads back.
    pub(crate) fn set(&self, tunable: &Tunable, value: &str) -> io::Result<()> {
        self.write(tunable, value)?;
        if self.has_value(tunable, value) {
            return Ok(());
        }
        Err(io::Error::other(format!("{tunable} reads back as {}", self.read(tunable)?)))
    }

    /// Restores an old value.
    pub(crate) fn restore_value(&self, tunable: &Tunable, old: &str) -> io::Result<()> {
        match tunable {
            // What reads back may be a lower limit that is not corewise's, such as a thermal one.
            Tunable::Frequency { .. } => self.write(tunable, old),
            _ => self.set(tunable, old),
        }
    }

    /// Removes a frequency cap, and returns whether that raised the limit. `scaling_max_freq` accepts one request but
    /// shows the lowest of all limits, including the firmware's, a thermal one and turbo being off. So only removing
    /// the request reveals whether the limit shown had been requested.
    pub(crate) fn remove_cap(&self, tunable: &Tunable) -> io::Result<bool> {
        let limit = self.read(tunable)?;
        self.write(tunable, NONE)?;
        Ok(self.read(tunable)? != limit)
    }

    fn request_frequency(&self, policy: usize, kilohertz: &str) -> io::Result<()> {
        self.write_file(&self.file(&Tunable::Frequency { policy })?, kilohertz)?;
        // The kernel applies a request in the background, but at once when the governor is written, even unchanged.
        let governor = format!("{POLICIES}/policy{policy}/scaling_governor");
        self.text(&governor).map_or(Ok(()), |name| self.write_file(&governor, &name))
    }

    fn write(&self, tunable: &Tunable, value: &str) -> io::Result<()> {
        let write_file = |text: &str| self.write_file(&self.file(tunable)?, text);
        let cgroup = self.root.join(COREWISE_CGROUP);
        match tunable {
            Tunable::Quota if value == NONE => {
                wait_until(SETTLE_TIMEOUT, || {
                    !fs::remove_dir(&cgroup).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
                });
                if cgroup.exists() { fs::remove_dir(&cgroup) } else { Ok(()) }
            }
            Tunable::Quota => fs::create_dir_all(&cgroup).and_then(|()| write_file(value)),
            Tunable::CpuController => write_file(if value == ON { "+cpu" } else { "-cpu" }),
            Tunable::Online { .. } => write_file(if value == ON { "1" } else { "0" }),
            Tunable::Frequency { policy } => {
                self.request_frequency(*policy, if value == NONE { UNCAPPED } else { value })
            }
            Tunable::Queues { nic } => self.set_queues(self.driver_of(nic)?, value.parse().map_err(io::Error::other)?),
            Tunable::Rss { nic } => {
                // Prefer the driver's default table, since it follows later changes of the queue count.
                ethtool::set_rss_table(self.driver_of(nic)?, &[])?;
                let own = ethtool::rss_table(nic)?;
                let table = tunable::to_table(value, own.len())?;
                if table == own { Ok(()) } else { ethtool::set_rss_table(nic, &table) }
            }
            Tunable::Rps { .. } | Tunable::Xps { .. } => write_file(&tunable::to_mask(value)?),
            _ => write_file(value),
        }
    }

    fn set_queues(&self, nic: &str, count: usize) -> io::Result<()> {
        let has_link = || self.text(&format!("sys/class/net/{nic}/operstate")).is_ok_and(|state| state == "up");
        let had_link = has_link();
        // A custom RSS table prevents the removal of the queues that it names.
        if ethtool::rss_table(nic).is_ok_and(|table| table.iter().any(|&queue| queue as usize >= count)) {
            ethtool::set_rss_table(nic, &[])?;
        }
        ethtool::set_queues(nic, count)?;
        wait_until(SETTLE_TIMEOUT, || !had_link || has_link());
        Ok(())
    }

    pub(crate) fn queues(&self, nic: &str) -> io::Result<ethtool::Queues> {
        ethtool::queues(self.driver_of(nic)?)
    }

    /// ethtool addresses a NIC by name and not by path, so a host in a folder must be kept from reaching real NICs.
    fn driver_of<'a>(&self, nic: &'a str) -> io::Result<&'a str> {
        if self.root == Path::new("/") { Ok(nic) } else { Err(ErrorKind::Unsupported.into()) }
    }

    /// The tunable's file, relative to the root.
    pub(crate) fn file(&self, tunable: &Tunable) -> io::Result<String> {
        Ok(match tunable {
            Tunable::Quota => format!("{COREWISE_CGROUP}/cpu.max"),
            Tunable::CpuController => format!("{CGROUPS}/cgroup.subtree_control"),
            Tunable::Online { cpu } => format!("sys/devices/system/cpu/cpu{cpu}/online"),
            Tunable::Frequency { policy } => format!("{POLICIES}/policy{policy}/scaling_max_freq"),
            Tunable::Queues { .. } | Tunable::Rss { .. } => return Err(ErrorKind::Unsupported.into()),
            Tunable::Interrupt { number, name } => {
                let is_match = |number: &u32| self.interrupt_name(*number) == *name;
                let namesakes = || self.interrupts().into_iter().filter(is_match).collect();
                match if is_match(number) || name.is_empty() { vec![*number] } else { namesakes() }[..] {
                    [number] => format!("proc/irq/{number}/smp_affinity_list"),
                    _ => return Err(ErrorKind::NotFound.into()),
                }
            }
            Tunable::Rps { nic, queue } => format!("sys/class/net/{nic}/queues/rx-{queue}/rps_cpus"),
            Tunable::Xps { nic, queue } => format!("sys/class/net/{nic}/queues/tx-{queue}/xps_cpus"),
            Tunable::Sysctl { name } => format!("proc/sys/{}", name.replace('.', "/")),
        })
    }

    pub(crate) fn interrupts(&self) -> Vec<u32> {
        self.numbered("proc/irq", "").into_iter().filter_map(|number| number.try_into().ok()).collect()
    }

    pub(crate) fn interrupt(&self, number: u32) -> Tunable {
        Tunable::Interrupt { number, name: self.interrupt_name(number) }
    }

    fn interrupt_name(&self, number: u32) -> String {
        self.text(&format!("{INTERRUPTS}/{number}/actions")).unwrap_or_default()
    }

    /// How many queues of a NIC are in use in a `direction`, which is `rx-` or `tx-`.
    pub(crate) fn queues_in_use(&self, nic: &str, direction: &str) -> usize {
        self.numbered(&format!("sys/class/net/{nic}/queues"), direction).len()
    }

    /// Each cpufreq policy, with the CPUs that share its clock.
    pub(crate) fn cpufreq_policies(&self) -> Vec<(usize, CpuList)> {
        let cpus = |policy| self.text(&format!("{POLICIES}/policy{policy}/affected_cpus")).ok();
        let with_cpus = |policy| Some((policy, cpus(policy)?.replace(' ', ",").parse().ok()?));
        self.numbered(POLICIES, "policy").into_iter().filter_map(with_cpus).collect()
    }

    pub(crate) fn is_running(&self, program: &str) -> bool {
        let is_match = |pid: &usize| self.text(&format!("proc/{pid}/comm")).is_ok_and(|name| name == program);
        self.numbered("proc", "").iter().any(is_match)
    }

    pub(crate) fn numbered(&self, folder: &str, prefix: &str) -> Vec<usize> {
        files::numbered(self.root.join(folder), prefix)
    }

    /// The file's text, with whitespace reduced to single spaces.
    pub(crate) fn text(&self, file: &str) -> io::Result<String> {
        Ok(fs::read_to_string(self.root.join(file))?.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub(crate) fn write_file(&self, file: &str, text: &str) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).truncate(true).open(self.root.join(file))?;
        file.write_all(format!("{text}\n").as_bytes())
    }
}

/// Polls `condition`, and returns whether it became true within `timeout`.
pub fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() >= timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
