//! Runs the set-up that all users share, on an event loop of its own.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use corewise_model::load::Load;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{TrialPurpose, TrialSpec};
use corewise_model::units::Span;
use corewise_workload::schedule::LoadShare;
use corewise_workload::sequences::Sequences;

use crate::assignment::LoopAssignment;
use crate::generator::Generator;
use crate::job::GeneratorJob;
use crate::turn::Turn;

/// It ends with its last response, and each request has its own timeout.
const WINDOW: Span = Span::from_millis(3_600_000);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Runs it once on this CPU, for the trial `spec`. If it succeeds, the job's store has its values.
pub fn run_shared_setup(
    job: Arc<GeneratorJob>,
    sequences: Arc<Sequences>,
    spec: &TrialSpec,
    cpu: usize,
) -> io::Result<Measurement> {
    let own = TrialSpec::new(TrialPurpose::Setup, Load::OneOfEach, Span::default(), WINDOW, spec.seed);
    let spec = TrialSpec { has_transcript: spec.has_transcript, ..own };
    let (loops, (ended, has_ended)) =
        ([LoopAssignment { cpu, share: LoadShare::WHOLE, may_spin: false }], mpsc::channel());
    let mut generator = Generator::new(job, sequences, &spec, &loops, move || _ = ended.send(()))?;
    generator.begin(&spec, &loops, Duration::ZERO)?;
    generator.start_turn(Turn::whole(&spec), None);
    while generator.poll_turn()?.is_none() {
        _ = has_ended.recv_timeout(POLL_INTERVAL);
    }
    generator.finish()
}
