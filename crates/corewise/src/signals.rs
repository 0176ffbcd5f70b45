//! Turns the signals that ask a program to end into a flag, so that it can clean up first.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use corewise_model::results::{CommandError, ErrorCode};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

/// A signal that follows another this closely is the same one: `timeout` and `sudo` send it to the process and to its group.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(250);
const STOP_SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

/// A flag that is set on SIGINT, SIGTERM, or the SIGHUP of a closed terminal. Under nohup, SIGHUP stays ignored.
pub fn watch() -> Result<Arc<AtomicBool>, CommandError> {
    let interrupted = Arc::<AtomicBool>::default();
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    if ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0) {
        flag::register(SIGHUP, interrupted.clone()).map_err(cannot_handle)?;
    }
    watch_except_hangup(&interrupted).map(|()| interrupted)
}

/// Sets `interrupted` on the first SIGINT or SIGTERM. A second Ctrl-C ends the process at once.
pub fn watch_except_hangup(interrupted: &Arc<AtomicBool>) -> Result<(), CommandError> {
    let register = || {
        STOP_SIGNALS.into_iter().try_for_each(|signal| flag::register(signal, interrupted.clone()).map(drop))?;
        let mut signals = Signals::new(STOP_SIGNALS)?;
        let exit_on_second = move || {
            let mut first = None;
            for signal in signals.forever() {
                if first.get_or_insert_with(Instant::now).elapsed() > DUPLICATE_WINDOW && signal == SIGINT {
                    low_level::exit(130);
                }
            }
        };
        std::thread::Builder::new().spawn(exit_on_second).map(drop)
    };
    register().map_err(cannot_handle)
}

fn cannot_handle(error: std::io::Error) -> CommandError {
    ErrorCode::Internal.with_message(format!("cannot handle signals: {error}"))
}
