//! Renders a run as one HTML file that needs no network. Its only script shows the values under the pointer, and
//! zooms and searches flame graphs. All markup is in the templates, which escape each value.

mod repeat;
mod trial_table;

use base64::prelude::{BASE64_STANDARD, Engine};
use corewise_model::run::StoredRun;
use include_dir::{Dir, include_dir};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, context};
use ring::digest::{SHA256, digest};

use crate::format::{seconds, timestamp};
use crate::results;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
const SCRIPT: &str = concat!(include_str!("../../templates/flame.js"), include_str!("../../templates/tips.js"));

/// An error in the templates. No run's data can cause one.
pub type RenderError = minijinja::Error;

pub fn html(run: &StoredRun) -> Result<String, RenderError> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, text) in TEMPLATES.files().filter_map(|file| file.path().to_str().zip(file.contents_utf8())) {
        templates.add_template(name, text)?;
    }

    let result = run.result.as_ref();
    let (slos, overview) = (results::slos(run), result.and_then(results::overview));
    let summaries = result.map(results::summaries).unwrap_or_default().into_iter().enumerate();
    let summaries = summaries.filter_map(|(index, summary)| match &overview {
        Some(overview) if index == 0 => overview.remainder_of(summary),
        _ => Some(summary),
    });
    let took: f64 = run.trials.iter().map(|trial| trial.took.as_secs_f64()).sum();
    templates.get_template("report.html")?.render(context! {
        metadata => Serde(&run.metadata),
        started => timestamp(run.metadata.started),
        took => if took < 120.0 { seconds(took) } else { format!("{:.0} minutes", took / 60.0) },
        finished => result.is_some(),
        error => Serde(result.and_then(|result| result.error.as_ref())),
        overview => Serde(&overview),
        summaries => Serde(Vec::from_iter(summaries)),
        doubts => Serde(result.map_or(&[][..], |result| &result.doubts)),
        sections => Serde(results::sections(run)),
        table => Serde(trial_table::TrialTable::new(&run.trials, &slos)),
        study => run.study.as_str(),
        repeat => Serde(repeat::Repeat::new(run)),
        script => SCRIPT,
        // The page's Content Security Policy allows only the script with this hash.
        script_hash => BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes())),
    })
}
