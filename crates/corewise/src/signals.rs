//! Turns the signals that ask a program to end into a flag, so that it can clean up first.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use corewise_model::answer::{Problem, ProblemCode};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Sets `asked` on the first such signal. A second Ctrl-C ends the process at once.
pub fn watch(asked: &Arc<AtomicBool>) -> Result<(), Problem> {
    let register = || {
        flag::register_conditional_shutdown(SIGINT, 130, asked.clone())?;
        // Under nohup a hang-up must stay ignored, and otherwise it may end this process: its agent cleans up.
        [SIGINT, SIGTERM].into_iter().try_for_each(|signal| flag::register(signal, asked.clone()).map(drop))
    };
    register().map_err(|error| ProblemCode::Internal.because(format!("cannot handle signals: {error}")))
}
