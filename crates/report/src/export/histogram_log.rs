//! The trials' latencies as an HdrHistogram interval log, in version 1.3 of its format.

use std::io::{self, Write};

use corewise_model::run::StoredRun;
use corewise_model::tally::Tally;
use corewise_model::trial::Trial;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::terminal::printable;

const HEADER: &str = "\
#[Histogram log format version 1.3]
#Written by corewise. Values are latencies in nanoseconds; the column of maxima is in milliseconds.
#Successful responses are included, and each timeout at its length. Failed and unsent requests have no latency, and are left out.
#The tag trial-N is all requests of a trial, and trial-N.CLASS one class. Untagged lines are the same requests in time slices.
#Times count the trials as if each followed the last without a pause.";

/// A comma or a space would end a tag.
const NOT_IN_TAGS: &AsciiSet = &CONTROLS.add(b',').add(b' ').add(b'%');

pub fn histogram_log(run: &StoredRun, mut out: impl Write) -> io::Result<()> {
    let started = run.metadata.started.as_millisecond() as f64 / 1e3;
    writeln!(out, "{HEADER}\n#[StartTime: {started:.3} (seconds since epoch)]")?;
    writeln!(out, "#[BaseTime: {started:.3} (seconds since epoch)]")?;
    writeln!(out, r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#)?;
    let mut ended = 0.0;
    for (trial, number) in run.trials.iter().zip(1..) {
        ended += trial.took.as_secs_f64();
        write_trial(&mut out, number, trial, ended)?;
    }
    out.flush()
}

fn write_trial(out: &mut impl Write, number: usize, trial: &Trial, ended: f64) -> io::Result<()> {
    let Some(measured) = trial.measurement() else { return writeln!(out, "#Trial {number} has no measurement.") };
    let (spec, all, length) = (&trial.spec, measured.observed(None), measured.duration.as_secs_f64());
    let about = printable(&format!("{}, {}, {}", spec.purpose, spec.load, spec.deployment));
    let (ok, timed_out, failed, unsent) = (all.ok.count(), all.timed_out.count(), all.failed, all.unsent);
    writeln!(out, "#Trial {number} ({about}): {ok} ok, {timed_out} timed out, {failed} failed, {unsent} unsent.")?;

    let drain = measured.drain.as_ref().map_or(0.0, |drain| drain.length.as_secs_f64());
    let start = ended - (length + drain).min(trial.took.as_secs_f64());
    write_interval(out, &format!("Tag=trial-{number},"), start, length, &all)?;
    for class in &measured.classes {
        let tag = format!("Tag=trial-{number}.{},", utf8_percent_encode(&class.name, NOT_IN_TAGS));
        write_interval(out, &tag, start, length, &class.observed)?;
    }
    measured.by_end_time().iter().try_for_each(|(time, slice)| {
        write_interval(out, "", start + time.start.as_secs_f64(), (time.end - time.start).as_secs_f64(), slice)
    })
}

/// Writes nothing if the tally has no latencies.
fn write_interval(out: &mut impl Write, tag: &str, start: f64, length: f64, tally: &Tally) -> io::Result<()> {
    let latency = tally.latency();
    let Some(max) = latency.max() else { return Ok(()) };
    writeln!(out, "{tag}{start:.3},{length:.3},{:.3},{}", max.as_secs_f64() * 1e3, latency.encoded()?)
}
