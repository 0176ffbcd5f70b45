//! The lag and CPU use of each load generator host, if there are several.

use corewise_model::results::{GeneratorSummary, ResultDetails};
use corewise_model::trial::{Trial, TrialPurpose};
use corewise_model::verdict::Verdict;

use crate::charts::chart::Section;
use crate::format::{headed, milliseconds};
use crate::summary::Summary;

/// The hosts that a terminal lists. The HTML report lists them all.
const MAX_HOSTS: usize = 8;

/// The terminal's table, for the trial that the result's other figures come from.
pub fn summary(details: &ResultDetails) -> Option<Summary> {
    let (hosts, load) = match details {
        ResultDetails::Load(result) => (&result.generators, result.load),
        ResultDetails::Replay(result) => (&result.figures.generators, result.figures.load),
        ResultDetails::Capacity(result) => {
            result.objectives.first()?.at_capacity.as_ref().map(|at| (&at.generators, at.load))?
        }
        _ => return None,
    };
    let mut table = table(hosts.clone())?;
    table.truncate(1 + MAX_HOSTS);
    let explanation = (hosts.len() > MAX_HOSTS).then(|| {
        let busiest = hosts.iter().max_by(|one, other| one.cpu.0.total_cmp(&other.cpu.0));
        let busiest = busiest.map(|it| format!(" The busiest of all was {}, at {}.", it.host, it.cpu));
        format!("These {MAX_HOSTS} lagged most; the report lists them all.{}", busiest.unwrap_or_default())
    });
    let headline = format!("The load came from {} hosts", hosts.len());
    Some(Summary {
        aside: Some(format!("at {load}")),
        explanation: Vec::from_iter(explanation),
        table,
        ..Summary::new(Verdict::Pass, headline)
    })
}

/// The HTML report's table, over all trials.
pub fn section(trials: &[Trial]) -> Option<Section> {
    let loaded = trials.iter().filter(|trial| trial.spec.purpose != TrialPurpose::Probe).filter_map(Trial::measurement);
    let table = table(GeneratorSummary::by_host(loaded.flat_map(|measured| &measured.generators)))?;
    let note = "Lag is how late a host sent its requests, over all trials. CPU is the highest utilisation of one of its \
                event loops in any trial. Those that lagged most come first.";
    Some(
        Section::new(format!("The {} generator hosts", table.len() - 1), note, Vec::new())
            .with_figure("table.html", &table),
    )
}

/// A row for each host, by falling lag. None for a single host.
fn table(mut hosts: Vec<GeneratorSummary>) -> Option<Vec<Vec<String>>> {
    let lag = |host: &GeneratorSummary| host.lag_ms.p99.unwrap_or_default();
    hosts.sort_by(|one, other| lag(other).total_cmp(&lag(one)));
    let row = |GeneratorSummary { host, cpu, lag_ms: lag, .. }: &GeneratorSummary| {
        let lags = [lag.p50, lag.p99, lag.max].map(|millis| millis.map_or("-".to_owned(), milliseconds));
        [host.clone(), cpu.to_string()].into_iter().chain(lags).collect()
    };
    (hosts.len() > 1).then(|| headed(["", "CPU", "lag p50", "lag p99", "lag max"], hosts.iter().map(row)))
}
