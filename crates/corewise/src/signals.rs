//! Turns the signals that ask a program to end into a flag, so that it can clean up first.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use corewise_model::answer::{Problem, ProblemCode};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

/// A signal that follows another this closely is the same one: `timeout` and `sudo` send it to the process and to its group.
const REPEAT: Duration = Duration::from_millis(250);
/// Under nohup a hang-up must stay ignored, and otherwise it may end this process: its agent cleans up.
const ENDING: [i32; 2] = [SIGINT, SIGTERM];

/// Sets `asked` on the first such signal. A second Ctrl-C ends the process at once.
pub fn watch(asked: &Arc<AtomicBool>) -> Result<(), Problem> {
    let register = || {
        ENDING.into_iter().try_for_each(|signal| flag::register(signal, asked.clone()).map(drop))?;
        let mut signals = Signals::new(ENDING)?;
        let exit_on_second = move || {
            let mut first = None;
            for signal in signals.forever() {
                if first.get_or_insert_with(Instant::now).elapsed() > REPEAT && signal == SIGINT {
                    low_level::exit(130);
                }
            }
        };
        std::thread::Builder::new().spawn(exit_on_second).map(drop)
    };
    register().map_err(|error| ProblemCode::Internal.because(format!("cannot handle signals: {error}")))
}
