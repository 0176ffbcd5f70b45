//! A run as one HTML file that needs no network, and a script only to show values under the pointer. All markup is in the templates, which escape each value.

pub mod axis;
pub mod chart;
mod repeat;
pub mod search;
mod table;
pub mod within;

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::answer::{Conclusion, Objective};
use corewise_model::run::Run;
use corewise_model::slo::Slo;
use corewise_model::trial::{Purpose, Trial};
use corewise_model::verdict::Verdict;
use include_dir::{Dir, include_dir};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, context};
use ring::digest::{SHA256, digest};

use self::chart::{Look, Section};
use self::within::Curve;
use crate::answers::explain::telemetry;
use crate::answers::{slos, summaries, told};
use crate::generators;
use crate::opening::Opening;
use crate::summary::seconds;
use crate::trial::short_load;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
const SCRIPT: &str = include_str!("../../templates/tips.js");

/// A fault in the templates; no run can cause one.
pub type RenderError = minijinja::Error;

pub fn html(run: &Run) -> Result<String, RenderError> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, text) in TEMPLATES.files().filter_map(|file| file.path().to_str().zip(file.contents_utf8())) {
        templates.add_template(name, text)?;
    }

    let answer = run.answer.as_ref();
    let conclusion = answer.and_then(|answer| answer.conclusion.as_ref());
    let told = conclusion.and_then(told);
    let objectives = if let Some(Conclusion::Capacity(found)) = conclusion { &found.objectives[..] } else { &[] };
    let (slos, opening) = (slos(answer), answer.and_then(Opening::of));
    let summaries = answer.map(summaries).unwrap_or_default().into_iter().enumerate();
    let summaries = summaries.filter_map(|(index, summary)| match &opening {
        Some(opening) if index == 0 => opening.rest_of(summary),
        _ => Some(summary),
    });
    let mut sections = match told {
        Some(told) => told.sections(&run.trials),
        None if run.trials.iter().all(|trial| trial.spec.deployment.is_the_studys()) => {
            sections(&run.trials, objectives, &slos)
        }
        None => Vec::new(),
    };
    sections.extend(generators::section(&run.trials));
    let took: f64 = run.trials.iter().map(|trial| trial.took.as_secs_f64()).sum();
    templates.get_template("report.html")?.render(context! {
        facts => Serde(&run.facts),
        started => run.facts.started.strftime("%Y-%m-%d %H:%M UTC").to_string(),
        took => if took < 120.0 { seconds(took) } else { format!("{:.0} minutes", took / 60.0) },
        finished => answer.is_some(),
        problem => Serde(answer.and_then(|answer| answer.error.as_ref())),
        opening => Serde(&opening),
        summaries => Serde(Vec::from_iter(summaries)),
        doubts => Serde(answer.map_or(&[][..], |answer| &answer.doubts)),
        sections => Serde(sections),
        table => Serde(table::Table::new(&run.trials, &slos)),
        study => run.study.as_str(),
        repeat => Serde(repeat::Repeat::new(run)),
        script => SCRIPT,
        // The page's policy lets no other script run.
        script_hash => BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes())),
    })
}

/// The pictures of one deployment's trials.
pub fn sections(trials: &[Trial], objectives: &[Objective], slos: &[Slo]) -> Vec<Section> {
    let measured = || trials.iter().zip(1..).filter(|(trial, _)| trial.measurement().is_some());
    let last = |purpose| measured().filter(|(trial, _)| trial.spec.purpose == purpose).last();
    if let Some(given) = last(Purpose::Given) {
        let curves = Vec::from_iter(curve("", Look::Solid, given));
        return [
            given.0.measurement().and_then(|measured| within::over_time(measured, slos)),
            within::percentiles(&curves, slos),
            curves.first().and_then(within::against_size),
            curves.first().and_then(|curve| telemetry::over_time(curve.measured, "the trial")),
        ]
        .into_iter()
        .flatten()
        .collect();
    }
    if measured().all(|(trial, _)| search::rate(trial).is_none()) {
        return Vec::new();
    }
    let nearest = objectives.iter().find_map(|objective| {
        let interval = objective.capacity?.interval;
        let distance = |trial| Some((search::rate(trial)? - interval.estimate.unwrap_or(interval.low)).abs());
        let passed = measured().filter(|(trial, _)| trial.verdict(&objective.slo) == Verdict::Pass);
        let distances = passed.filter_map(|numbered| Some((distance(numbered.0)?, numbered)));
        curve("nearest the capacity: ", Look::Solid, distances.min_by(|one, other| one.0.total_cmp(&other.0))?.1)
    });
    let loaded = nearest.or_else(|| curve("last of the search: ", Look::Solid, last(Purpose::Search)?));
    let light = last(Purpose::Light).and_then(|light| curve("light load: ", Look::Dashed, light));
    let curves: Vec<_> = loaded.into_iter().chain(light).collect();
    let subjects = search::subjects(objectives);
    let search = [search::against_load(trials, &subjects), search::against_cpu(trials, &subjects)];
    let more = [
        search::tiers(trials),
        within::percentiles(&curves, slos),
        curves.first().and_then(within::against_size),
        curves.first().and_then(|curve| telemetry::over_time(curve.measured, &format!("the trial {}", curve.name))),
    ];
    search.into_iter().chain(more.into_iter().flatten()).collect()
}

fn curve<'a>(role: &str, look: Look, (trial, number): (&'a Trial, usize)) -> Option<Curve<'a>> {
    let name = format!("{role}{} (trial {number})", short_load(trial.spec.load));
    Some(Curve { name, look, measured: trial.measurement()? })
}
