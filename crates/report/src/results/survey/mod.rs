//! The result of `survey`: an overview, then each stage as its own command shows it.

mod overview;

use corewise_model::failure::ServerFailure;
use corewise_model::load::Load;
use corewise_model::results::host::{CheckStatus, HostCheckResult};
use corewise_model::results::survey::SurveyResult;
use corewise_model::slo::Slo;
use corewise_model::trial::{SurveyStage, Trial, TrialOutcome, TrialPurpose, TrialSpec};
use corewise_model::units::Span;
use corewise_model::verdict::Verdict;

use self::overview::on_cores;
use super::capacity;
use crate::charts::chart::Section;
use crate::charts::deployment;
use crate::format::clauses;
use crate::overview::Overview;
use crate::summary::Summary;
use crate::view::ResultView;

impl ResultView for SurveyResult {
    fn summaries(&self) -> Vec<Summary> {
        let mut stages = capacity_stage(self);
        stages.extend(scale_stage(self));
        stages.extend(explain_stage(self));
        stages.extend(tune_stage(self));
        // A single SLO holds for every stage, and the first summary already shows it.
        let objectives = &self.search.objectives;
        let first = objectives.first().map(|objective| clauses(&objective.slo)).filter(|_| objectives.len() == 1);
        for summary in &mut stages {
            summary.facts.retain(|(_, value)| Some(value) != first.as_ref());
        }
        // The recap and the overview give the bottleneck and the advice.
        let first = Summary { explanation: Vec::new(), ..overview::summary(self) };
        [first].into_iter().chain(stages).chain(host(&self.host)).collect()
    }

    fn recap(&self) -> Option<Summary> {
        Some(Summary { facts: Vec::new(), ..overview::summary(self) })
    }

    fn overview(&self) -> Option<Overview> {
        Some(Overview::new(overview::summary(self), (overview::bottleneck(self).into(), overview::advice(self).into())))
    }

    fn sections(&self, trials: &[Trial], slos: &[Slo]) -> Vec<Section> {
        let searched = keep_only(trials, |spec| spec.stage == Some(SurveyStage::Capacity));
        let mut sections = deployment::sections(&searched, Some(&self.search), slos);
        // The explain stage has its own telemetry, of a saturated server.
        sections.retain(|section| self.explain.is_none() || !section.is_telemetry);
        sections.iter_mut().for_each(|section| section.title += &on_cores(self));
        let is_in_sweep = |spec: &TrialSpec| matches!(spec.stage, Some(SurveyStage::Capacity | SurveyStage::Scale));
        sections.extend(self.scale.iter().flat_map(|result| result.sections(&keep_only(trials, is_in_sweep), slos)));
        sections.extend(self.explain.iter().flat_map(|result| result.sections(trials, slos)));
        sections.extend(self.tune.iter().flat_map(|result| result.sections(trials, slos)));
        sections
    }
}

/// The capacity stage. It leaves the bottleneck to the explain stage, if that ran.
fn capacity_stage(result: &SurveyResult) -> Vec<Summary> {
    let mut search = result.search.clone();
    search.objectives.iter_mut().for_each(|objective| drop(objective.finding.take_if(|_| result.explain.is_some())));
    let on_its_cores = |summary: Summary| Summary { headline: summary.headline + &on_cores(result), ..summary };
    let mut summaries = capacity::summaries(&search, None).into_iter().map(on_its_cores);
    // The overview already has the first SLO's capacity and bottleneck.
    let details = |first: Summary| Summary {
        facts: first.facts,
        table: first.table,
        ..Summary::new(first.tone, format!("At the capacity{}", on_cores(result)))
    };
    summaries.next().filter(|_| result.search.capacity.is_some()).map(details).into_iter().chain(summaries).collect()
}

fn scale_stage(result: &SurveyResult) -> Vec<Summary> {
    let Some(mut scale) = result.scale.clone() else { return Vec::new() };
    let points = scale.objectives.iter_mut().flat_map(|curve| &mut curve.points);
    let bottleneck = overview::finding(result).map(|finding| finding.code);
    for point in points {
        // A finding is shown here only for a larger size with a different bottleneck.
        let is_larger = point.deployment.cores > result.deployment.cores;
        point.finding.take_if(|finding| !is_larger || Some(finding.code) == bottleneck);
    }
    let mut summaries = scale.summaries();
    // A small machine has too few sizes for a fit, which is not worth a row here.
    if scale.objectives.iter().all(|curve| curve.fit.is_none()) {
        summaries.iter_mut().for_each(|summary| summary.facts.retain(|(label, _)| label != "USL fit"));
    }
    summaries
}

/// The explain stage, without the capacities that the earlier stages show.
fn explain_stage(result: &SurveyResult) -> Vec<Summary> {
    let Some(mut explain) = result.explain.clone() else { return Vec::new() };
    explain.points.iter_mut().for_each(|point| point.capacity = None);
    explain.summaries()
}

/// The tune stage. Its short trials give good ratios but only rough capacities, so those are left out.
fn tune_stage(result: &SurveyResult) -> Vec<Summary> {
    let mut summaries: Vec<_> = result.tune.iter().flat_map(ResultView::summaries).collect();
    let values = result.tune.as_ref().and_then(|tune| super::tune::baseline_settings(&tune.decision));
    let baseline = overview::deployment(result) + &values.map(|values| format!(", with {values}")).unwrap_or_default();
    for summary in &mut summaries {
        summary.facts.retain(|(label, _)| label != "Baseline" && (label != "Best" || result.search.capacity.is_none()));
        summary.facts.insert(0, ("Baseline".to_owned(), baseline.clone()));
    }
    summaries
}

fn host(checked: &HostCheckResult) -> Option<Summary> {
    let warnings = checked.checks.iter().filter(|check| check.status == CheckStatus::Warning);
    let facts: Vec<_> = warnings.map(|check| (check.code.replace('_', " "), check.message.clone())).collect();
    let headline = format!("{} of {} checks of the host gave a warning", facts.len(), checked.checks.len());
    let aside = Some("corewise host check gives the remedies".to_owned());
    (!facts.is_empty()).then(|| Summary { aside, facts, ..Summary::new(Verdict::Invalid, headline) })
}

/// Replaces the other trials with blank ones, so that the kept trials keep their numbers.
fn keep_only(trials: &[Trial], keeps: impl Fn(&TrialSpec) -> bool) -> Vec<Trial> {
    let spec = TrialSpec::new(TrialPurpose::Probe, Load::OneOfEach, Span::default(), Span::default(), 0);
    let blank = Trial::new(spec, TrialOutcome::Lost(ServerFailure::new("")), Span::default());
    trials.iter().map(|trial| if keeps(&trial.spec) { trial } else { &blank }).cloned().collect()
}
