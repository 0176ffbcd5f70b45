//! The sysctls that limit a busy server. Security settings, such as SYN cookies, are never changed.

use SysctlBound::{AtLeast, AtMost};

/// A host whose value already satisfies the bound keeps it.
#[derive(Clone, Copy)]
enum SysctlBound {
    AtLeast(u64),
    AtMost(u64),
}

#[derive(Clone, Copy)]
pub struct Sysctl {
    pub name: &'static str,
    /// One bound for each number in the value.
    bounds: &'static [SysctlBound],
}

const LIMITS: [Sysctl; 10] = [
    Sysctl { name: "net.core.somaxconn", bounds: &[AtLeast(200_000)] },
    Sysctl { name: "net.ipv4.tcp_max_syn_backlog", bounds: &[AtLeast(200_000)] },
    Sysctl { name: "net.core.netdev_max_backlog", bounds: &[AtLeast(400_000)] },
    Sysctl { name: "net.ipv4.ip_local_port_range", bounds: &[AtMost(1024), AtLeast(65_000)] },
    Sysctl { name: "net.ipv4.tcp_fin_timeout", bounds: &[AtMost(1)] },
    Sysctl { name: "net.core.rmem_max", bounds: &[AtLeast(4 << 20)] },
    Sysctl { name: "net.core.wmem_max", bounds: &[AtLeast(4 << 20)] },
    Sysctl { name: "fs.file-max", bounds: &[AtLeast(1 << 20)] },
    Sysctl { name: "kernel.pid_max", bounds: &[AtLeast(786_762)] },
    Sysctl { name: "vm.max_map_count", bounds: &[AtLeast(786_762)] },
];

/// Without it, one NIC may reply to ARP requests for another's address, and take its traffic.
const ARP_FILTER: Sysctl = Sysctl { name: "net.ipv4.conf.all.arp_filter", bounds: &[AtLeast(1)] };

/// The sysctls for a deployment with this many NICs.
pub fn all(nics: usize) -> impl Iterator<Item = Sysctl> {
    LIMITS.into_iter().chain((nics > 1).then_some(ARP_FILTER))
}

impl Sysctl {
    /// The value to set on a host whose current value is `own`, which is empty if unknown.
    pub fn value(&self, own: &str) -> String {
        let mut own = own.split(' ').map(str::parse::<u64>);
        let numbers = self.bounds.iter().map(|bound| match (*bound, own.next()) {
            (AtLeast(bound), Some(Ok(own))) => own.max(bound),
            (AtMost(bound), Some(Ok(own))) => own.min(bound),
            (AtLeast(bound) | AtMost(bound), _) => bound,
        });
        numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" ")
    }

    pub fn describe(&self) -> String {
        let further = match self.bounds {
            [AtLeast(_)] => "more",
            [AtMost(_)] => "less",
            _ => "wider",
        };
        format!("{} {} or {further}", self.name, self.value(""))
    }
}
