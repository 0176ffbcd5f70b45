//! Turns the signals that ask a program to end into a flag, so that it can clean up first.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use corewise_model::answer::{Problem, ProblemCode};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

/// A signal that follows another this closely is the same one: `timeout` and `sudo` send it to the process and to its group.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(250);
/// SIGHUP is not among them: under nohup it must stay ignored, and if it ends this process, the agents clean up.
const STOP_SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

/// Sets `interrupted` on the first SIGINT or SIGTERM. A second Ctrl-C ends the process at once.
pub fn watch(interrupted: &Arc<AtomicBool>) -> Result<(), Problem> {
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
    register().map_err(|error| ProblemCode::Internal.because(format!("cannot handle signals: {error}")))
}
