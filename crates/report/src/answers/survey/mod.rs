//! A survey in words and pictures: the answer, and then each stage as its own command tells it.

mod opening;

use corewise_model::answer::Objective;
use corewise_model::deployment::Deployment;
use corewise_model::host::{HostChecked, Status};
use corewise_model::slo::Slo;
use corewise_model::survey::{Stage, SurveyConclusion};
use corewise_model::trial::{Load, Mishap, Outcome, Purpose, Trial, TrialSpec};
use corewise_model::units::Span;
use corewise_model::verdict::Verdict;

use super::Told;
use super::capacity::of_objective;
use crate::html::chart::Section;
use crate::opening::Opening;
use crate::summary::{Summary, clauses};

impl Told for SurveyConclusion {
    fn summaries(&self) -> Vec<Summary> {
        let mut stages = capacities(self);
        stages.extend(sweep(self));
        stages.extend(explanation(self));
        stages.extend(tuning(self));
        // The opening has the first objective, which holds throughout.
        let first = self.slos().first().map(clauses).filter(|_| self.slos().len() == 1);
        for summary in &mut stages {
            summary.facts.retain(|(_, value)| Some(value) != first.as_ref());
        }
        [opening::summary(self)].into_iter().chain(stages).chain(host(&self.host)).collect()
    }

    fn recap(&self) -> Option<Summary> {
        Some(Summary { facts: Vec::new(), ..opening::summary(self) })
    }

    fn opening(&self) -> Option<Opening> {
        Some(Opening::under(opening::summary(self), (opening::limit(self).into(), opening::change(self).into())))
    }

    fn sections(&self, trials: &[Trial]) -> Vec<Section> {
        let searched = only(trials, |spec| spec.stage == Some(Stage::Capacity));
        let mut sections = crate::html::sections(&searched, &self.search.objectives, &self.slos());
        // The explanation has its own, of a saturated server.
        sections.retain(|section| self.explain.is_none() || !section.title.starts_with("Telemetry"));
        sections.iter_mut().for_each(|section| section.title += &on(self));
        let swept = |spec: &TrialSpec| matches!(spec.stage, Some(Stage::Capacity | Stage::Scale));
        sections.extend(self.scale.iter().flat_map(|found| found.sections(&only(trials, swept))));
        sections.extend(self.explain.iter().flat_map(|found| found.sections(trials)));
        sections.extend(self.tune.iter().flat_map(|found| found.sections(trials)));
        sections
    }

    fn slos(&self) -> Vec<Slo> {
        self.search.objectives.iter().map(|objective| objective.slo.clone()).collect()
    }
}

/// ` on 4 cores`, or nothing where the deployment does not name them.
fn on(found: &SurveyConclusion) -> String {
    let size = Deployment { cores: found.deployment.cores, ..Deployment::default() };
    if size.is_the_studys() { String::new() } else { format!(" on {size}") }
}

/// Each limit is told once, by the stage that looked most closely.
fn capacities(found: &SurveyConclusion) -> Vec<Summary> {
    let told = |objective: &Objective| {
        let finding = objective.finding.clone().filter(|_| found.explain.is_none());
        let summary = of_objective(&Objective { finding, ..objective.clone() }, None);
        Summary { headline: summary.headline.clone() + &on(found), ..summary }
    };
    let mut summaries = found.search.objectives.iter().map(told);
    // The opening has given the first figure, and its limit.
    let details = |first: Summary| Summary {
        facts: first.facts,
        table: first.table,
        ..Summary::new(first.tone, format!("At the capacity{}", on(found)))
    };
    summaries.next().filter(|_| found.search.capacity.is_some()).map(details).into_iter().chain(summaries).collect()
}

fn sweep(found: &SurveyConclusion) -> Vec<Summary> {
    let Some(mut scale) = found.scale.clone() else { return Vec::new() };
    let points = scale.objectives.iter_mut().flat_map(|curve| &mut curve.points);
    points.filter(|point| point.deployment.cores <= found.deployment.cores).for_each(|point| point.finding = None);
    let mut summaries = scale.summaries();
    // Nobody who surveys a small machine has asked for a fit.
    if scale.objectives.iter().all(|curve| curve.fit.is_none()) {
        summaries.iter_mut().for_each(|summary| summary.facts.retain(|(label, _)| label != "USL fit"));
    }
    summaries
}

/// Its capacities are those of the stages before.
fn explanation(found: &SurveyConclusion) -> Vec<Summary> {
    let Some(mut explain) = found.explain.clone() else { return Vec::new() };
    explain.points.iter_mut().for_each(|point| point.capacity = None);
    explain.summaries()
}

/// The pairs are short, and good for a ratio. Their levels would be a second, rougher figure for the capacity.
fn tuning(found: &SurveyConclusion) -> Vec<Summary> {
    let mut summaries: Vec<_> = found.tune.iter().flat_map(Told::summaries).collect();
    let values = found.tune.as_ref().and_then(|tune| super::tune::kept(&tune.decision));
    let baseline = opening::deployment(found) + &values.map(|values| format!(", with {values}")).unwrap_or_default();
    for summary in &mut summaries {
        summary.facts.retain(|(label, _)| label != "Baseline" && (label != "Best" || found.search.capacity.is_none()));
        summary.facts.insert(0, ("Baseline".to_owned(), baseline.clone()));
    }
    summaries
}

fn host(checked: &HostChecked) -> Option<Summary> {
    let warnings = checked.checks.iter().filter(|check| check.status == Status::Warning);
    let facts: Vec<_> = warnings.map(|check| (check.code.replace('_', " "), check.message.clone())).collect();
    let headline = format!("{} of {} checks of the host found something", facts.len(), checked.checks.len());
    let aside = Some("corewise host check gives the remedies".to_owned());
    (!facts.is_empty()).then(|| Summary { aside, facts, ..Summary::new(Verdict::Invalid, headline) })
}

/// The others are left blank, so that those which are kept keep their numbers.
fn only(trials: &[Trial], keeps: impl Fn(&TrialSpec) -> bool) -> Vec<Trial> {
    let spec = TrialSpec::new(Purpose::Probe, Load::OneOfEach, Span::default(), Span::default(), 0);
    let blank =
        Trial::new(spec, Outcome::Lost(Mishap { message: String::new(), output: String::new() }), Span::default());
    trials.iter().map(|trial| if keeps(&trial.spec) { trial } else { &blank }).cloned().collect()
}
