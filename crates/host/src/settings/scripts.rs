//! The sysctl and NIC settings as shell scripts, for use without corewise.

use std::io;

use shell_words::quote;

use crate::settings::HostSettings;
use crate::settings::host::HostTunables;
use crate::settings::steps::{TunableWrite, interrupts, steering_tunables};
use crate::settings::tunable::{self, Tunable};

/// POSIX shell, to be run as root.
#[derive(Clone, Debug, PartialEq)]
pub struct Scripts {
    pub apply: String,
    pub undo: String,
}

/// A shell function that finds an interrupt by name, since a reboot or a change of queues may renumber it.
const INTERRUPT: &str = r#"
# interrupt NUMBER NAME CPUS. Stop irqbalance, or it will move them again.
interrupt() {
    for folder in "/sys/kernel/irq/$1" /sys/kernel/irq/*; do
        if grep -qsxF -e "$2" "$folder/actions"; then
            echo "$3" >"/proc/irq/${folder##*/}/smp_affinity_list"
            return
        fi
    done
    echo "there is no interrupt named $2" >&2
    return 1
}
"#;

impl HostSettings {
    /// Scripts that apply these settings to this host, and that restore its current values. Offline CPUs, frequency
    /// caps and quotas only serve measurement, and are left out.
    pub fn scripts(&self) -> io::Result<Scripts> {
        let host = &HostTunables::this();
        let changes =
            |steps: Vec<TunableWrite>| steps.into_iter().filter(|(tunable, value)| !host.has_value(tunable, value));
        let sysctls: Vec<_> =
            changes(self.sysctl_steps(host)).filter(|(tunable, _)| host.read(tunable).is_ok()).collect();
        let queues: Vec<_> = changes(self.queue_steps(host)).collect();
        let steering = self.steering_steps(host, |nic| self.queue_count(host, nic));
        let apply = [sysctls, queues, steering].concat();

        let mut touched: Vec<_> = apply.iter().map(|(tunable, _)| tunable.clone()).collect();
        let mut notes = String::new();
        let changes_queues = |nic: &&String| apply.iter().any(|step| step.0 == Tunable::Queues { nic: (*nic).clone() });
        for nic in self.nics.keys().filter(changes_queues) {
            touched.extend(steering_tunables(host).into_iter().filter(|tunable| tunable.nic() == Some(nic)));
            touched.extend(interrupts(host, nic).into_keys().map(|number| host.interrupt(number)));
            if self.irq && self.queue_count(host, nic) > Some(host.queues_in_use(nic, "rx-")) {
                notes += &format!("# The driver places the interrupts of the queues that {} gains.\n", quote(nic));
            }
        }
        touched.sort();
        touched.dedup();
        let undo: Vec<_> =
            touched.into_iter().filter_map(|tunable| host.read(&tunable).ok().map(|old| (tunable, old))).collect();
        let apply_head = format!("# Makes the host settings that corewise measured with.\n{notes}set -eu\n");
        let undo_head = "# Puts back the values that this host had when corewise wrote this.\nset -u\n";
        Ok(Scripts { apply: script(host, &apply_head, &apply)?, undo: script(host, undo_head, &undo)? })
    }
}

fn script(host: &HostTunables, head: &str, steps: &[TunableWrite]) -> io::Result<String> {
    let has_interrupts = steps.iter().any(|(tunable, _)| matches!(tunable, Tunable::Interrupt { .. }));
    let lines: String = steps.iter().map(|step| Ok(line(host, step)? + "\n")).collect::<io::Result<_>>()?;
    Ok(format!("#!/bin/sh\n{head}{}\n{lines}", if has_interrupts { INTERRUPT } else { "" }))
}

fn line(host: &HostTunables, (tunable, value): &TunableWrite) -> io::Result<String> {
    let echo = |text: &str| Ok(format!("echo {} >{}", quote(text), quote(&format!("/{}", host.file(tunable)?))));
    match tunable {
        Tunable::Queues { nic } => {
            let kind = if host.queues(nic)?.combined { "combined" } else { "rx" };
            let (has_table, nic) = (host.read(&Tunable::Rss { nic: nic.clone() }).is_ok(), quote(nic));
            let reset = if has_table { format!("ethtool -X {nic} default\n") } else { String::new() };
            Ok(format!("{reset}ethtool -L {nic} {kind} {value}"))
        }
        Tunable::Rss { nic } if value.starts_with("equal") => Ok(format!("ethtool -X {} {value}", quote(nic))),
        // ethtool takes no table, only the share of each queue.
        Tunable::Rss { nic } => {
            let table = tunable::to_table(value, 0)?;
            let weight = |queue| format!(" {}", table.iter().filter(|&&entry| entry == queue).count());
            let weights: String = (0..=table.iter().copied().max().unwrap_or(0)).map(weight).collect();
            Ok(format!("ethtool -X {} weight{weights}", quote(nic)))
        }
        Tunable::Interrupt { number, name } => Ok(format!("interrupt {number} {} {value}", quote(name))),
        Tunable::Rps { .. } | Tunable::Xps { .. } => echo(&tunable::to_mask(value)?),
        _ => echo(value),
    }
}
