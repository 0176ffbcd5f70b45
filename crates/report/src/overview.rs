//! The overview at the top of an HTML report: the main figure, the bottleneck, and what to change.

use corewise_model::results::{Capacity, LimitedBy};
use corewise_model::verdict::Verdict;
use serde::Serialize;

use crate::summary::Summary;

/// The command that diagnoses a run. The report and the run folder both have its study.toml.
pub const EXPLAIN: &str = "corewise explain --study study.toml";

#[derive(Serialize)]
pub struct Overview {
    pub tone: Verdict,
    pub headline: String,
    /// Shown after the headline, in brackets.
    pub aside: Option<String>,
    pub bottleneck: Sentence,
    pub advice: Sentence,
}

#[derive(Serialize)]
pub struct Sentence {
    text: String,
    /// A command that is shown as code at the end of the sentence.
    command: Option<String>,
}

impl Sentence {
    pub fn with_command(text: &str, command: impl Into<String>) -> Self {
        Self { text: text.to_owned(), command: Some(command.into()) }
    }
}

impl<T: Into<String>> From<T> for Sentence {
    fn from(text: T) -> Self {
        Self { text: text.into(), command: None }
    }
}

impl Overview {
    /// Takes the tone and the headline from a summary.
    pub fn new(Summary { tone, headline, aside, .. }: Summary, (bottleneck, advice): (Sentence, Sentence)) -> Self {
        Self { tone, headline, aside, bottleneck, advice }
    }

    /// The summary without what this overview already says. None if nothing is left.
    pub fn remainder_of(&self, mut summary: Summary) -> Option<Summary> {
        let sentences = [&self.headline, &self.bottleneck.text, &self.advice.text];
        let is_repeated = |text: &str| sentences.iter().any(|sentence| sentence.contains(text));
        if is_repeated(&summary.headline) {
            (summary.headline, summary.aside) = Default::default();
        }
        summary.explanation.retain(|sentence| !is_repeated(sentence));
        summary.facts.retain(|(_, value)| !sentences.contains(&value));
        let has_text = !summary.headline.is_empty() || !summary.explanation.is_empty() || !summary.facts.is_empty();
        (has_text || !summary.table.is_empty() || !summary.drawing.is_empty()).then_some(summary)
    }
}

/// What ended a capacity search, and the remedy if there is an obvious one.
pub fn search_limit(capacity: Option<&Capacity>, clause: Option<&str>) -> (String, Option<&'static str>) {
    if let Some((limit, remedy)) = external_limit(capacity) {
        return (limit.to_owned(), Some(remedy));
    }
    match (capacity.map(|capacity| capacity.interval.high), clause) {
        (None, _) => {
            (format!("The server breaks {} even at the lightest load tried.", clause.unwrap_or("the SLO")), None)
        }
        (Some(None), _) => {
            ("The trials do not show the bottleneck.".to_owned(), Some("Give the search a longer --budget."))
        }
        (_, Some(clause)) => (format!("The server is the bottleneck: as the load rises, {clause} breaks first."), None),
        (_, None) => ("The server is the bottleneck.".to_owned(), None),
    }
}

/// What ended a search, with its remedy, if that was the generator or `--max-rate` and not the server.
pub fn external_limit(capacity: Option<&Capacity>) -> Option<(&'static str, &'static str)> {
    match capacity?.limited_by {
        LimitedBy::Server => None,
        LimitedBy::Generator => Some((
            "The load generator is the bottleneck, so the server may do more.",
            "Give the generator more cores (-t, --generator-cpus) or a machine of its own.",
        )),
        LimitedBy::MaxRate => {
            Some(("The search stopped at --max-rate, so the server may do more.", "Raise --max-rate to find out."))
        }
    }
}

/// The advice when a run does not show the cause: it names the command that would.
pub fn diagnosis_advice(command: impl Into<String>) -> Sentence {
    Sentence::with_command("This run does not show the cause. To find it, run", command)
}
