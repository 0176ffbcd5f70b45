//! The permissions that perf_event needs, and how a user can grant them.

use std::io;

use corewise_host::{TierProcesses, files, process};
use corewise_model::doubts::Doubt;
use perf_event::Builder;
use perf_event::events::Software;
use rustix::io::Errno;

/// An instrument's result and its doubts, or why it has no result.
pub type InstrumentResult<T> = Result<(T, Vec<Doubt>), String>;

const GRANT_PERFMON: &str = "grant corewise CAP_PERFMON (setcap cap_perfmon,cap_sys_ptrace,cap_syslog+ep; the C library then drops \
                     TMPDIR and LD_LIBRARY_PATH, so give those to a --command with --env)";

/// Whether this process may observe kernel mode.
pub fn can_observe_kernel() -> bool {
    Builder::new(Software::DUMMY).include_kernel().build().is_ok()
}

pub fn user_only() -> Doubt {
    Doubt::kernel_not_observed(&format!("run sysctl kernel.perf_event_paranoid=1, or {GRANT_PERFMON}"))
}

/// The threads of each tier, or why there is none to observe.
pub fn threads(tiers: &[TierProcesses]) -> Result<Vec<Vec<i32>>, String> {
    let of_tier = |tier: &TierProcesses| tier.pids().into_iter().flat_map(process::threads).collect();
    let threads: Vec<Vec<_>> = tiers.iter().map(of_tier).collect();
    if threads.iter().all(Vec::is_empty) {
        return Err(
            "the server's processes are unknown; if it runs on this host, name it with --pid or --cgroup".into()
        );
    }
    Ok(threads)
}

/// Turns the error for a thread that has exited since it was listed into None.
pub fn unless_ended<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Explains why an event could not be opened. Without privilege it needs `perf_event_paranoid` <= `needed`.
pub fn describe_error(error: &io::Error, needed: i32) -> String {
    explain(error, needed, files::value("/proc/sys/kernel/perf_event_paranoid"))
}

fn explain(error: &io::Error, needed: i32, paranoid_level: Option<i32>) -> String {
    match (Errno::from_io_error(error), paranoid_level) {
        (Some(Errno::NOSYS), _) | (_, None) => "this kernel or sandbox has no perf_event".to_owned(),
        // Debian's levels above 2 yield to CAP_SYS_ADMIN alone.
        (Some(Errno::ACCESS | Errno::PERM), Some(level @ 3..)) => format!(
            "kernel.perf_event_paranoid is {level}; run sysctl kernel.perf_event_paranoid={}, or run as root \
             (CAP_SYS_ADMIN)",
            needed.min(1)
        ),
        (Some(Errno::ACCESS | Errno::PERM), Some(level)) if level > needed => {
            format!(
                "kernel.perf_event_paranoid is {level}; run sysctl kernel.perf_event_paranoid={needed}, or {GRANT_PERFMON}"
            )
        }
        (Some(Errno::ACCESS), _) => format!("the server belongs to another user; run as that user, or {GRANT_PERFMON}"),
        (Some(Errno::PERM), _) => {
            "perf_event is forbidden here; give a container CAP_PERFMON (docker run --cap-add PERFMON), and allow \
             locked memory (ulimit -l)"
                .to_owned()
        }
        (Some(Errno::MFILE), _) => "the server has more threads than descriptors allow; raise ulimit -Hn".to_owned(),
        (Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP | Errno::INVAL), _) => {
            "this CPU cannot count it".to_owned()
        }
        _ => format!("perf_event failed: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_sysctl_or_capability_that_would_fix_it() {
        for (errno, needed, level, remedy) in [
            (Errno::ACCESS, 2, 3, "is 3; run sysctl kernel.perf_event_paranoid=1, or run as root (CAP_SYS_ADMIN)"),
            (Errno::ACCESS, 0, 2, "is 2; run sysctl kernel.perf_event_paranoid=0, or grant corewise CAP_PERFMON"),
            (Errno::ACCESS, 2, 2, "another user; run as that user, or grant corewise CAP_PERFMON"),
            (Errno::PERM, 2, 2, "--cap-add PERFMON"),
        ] {
            let reason = explain(&errno.into(), needed, Some(level));
            assert!(reason.contains(remedy), "{reason}");
        }
    }
}
