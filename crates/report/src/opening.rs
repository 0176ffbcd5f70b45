//! The three sentences that a page opens with: how much, what limits it, and what to change.

use corewise_model::answer::{Answer, Capacity, Conclusion, LimitedBy, LoadConclusion, Objective};
use corewise_model::explain::Finding;
use corewise_model::units::readable_number;
use corewise_model::verdict::Verdict;
use serde::Serialize;

use crate::answers::capacity::of_objective;
use crate::answers::load::of_load;
use crate::answers::told;
use crate::summary::{Summary, clauses, milliseconds};

/// The page holds the study, and so does the run folder.
pub const EXPLAIN: &str = "corewise explain --study study.toml";
const CAPACITY: &str = "corewise capacity --study study.toml";

#[derive(Serialize)]
pub struct Opening {
    pub tone: Verdict,
    pub amount: String,
    /// Follows the amount, in brackets.
    pub aside: Option<String>,
    pub limit: Sentence,
    pub change: Sentence,
}

#[derive(Serialize)]
pub struct Sentence {
    words: String,
    /// Ends the sentence.
    command: Option<String>,
}

impl Sentence {
    pub fn with_command(words: &str, command: impl Into<String>) -> Self {
        Self { words: words.to_owned(), command: Some(command.into()) }
    }
}

impl<T: Into<String>> From<T> for Sentence {
    fn from(words: T) -> Self {
        Self { words: words.into(), command: None }
    }
}

impl Opening {
    /// None where the first summary has to do: the run has no answer, or one of another kind, such as a price.
    pub fn of(answer: &Answer) -> Option<Self> {
        match answer.conclusion.as_ref()? {
            Conclusion::Capacity(found) => {
                let first = found.objectives.first()?;
                of_capacity(first, of_objective(first, answer.error.as_ref().map(|problem| problem.code)))
            }
            Conclusion::Load(found) => Some(Self::of_load(found, CAPACITY, EXPLAIN)),
            other => told(other)?.opening(),
        }
    }

    /// The summary's headline says how much.
    pub fn under(Summary { tone, headline, aside, .. }: Summary, (limit, change): (Sentence, Sentence)) -> Self {
        Self { tone, amount: headline, aside, limit, change }
    }

    /// With the commands that would find this server's capacity, and explain it.
    pub fn of_load(found: &LoadConclusion, capacity: &str, explain: &str) -> Self {
        let p99 = found.all.latency_ms.p99.map(|millis| format!(" with a p99 of {}", milliseconds(millis)));
        let served = format!("{} requests/s{}", readable_number(found.rate.achieved), p99.unwrap_or_default());
        let Summary { headline, explanation, .. } = of_load(found);
        let cause = explanation.unwrap_or(headline + ".");
        let (ending, limit, change) = match found.verdict {
            Verdict::Pass => {
                let busy = found.server_cpu.map(|share| format!(", under which the server's CPUs were {share} busy"));
                let limit = format!("No limit showed at this one load{}.", busy.unwrap_or_default());
                ("and met the SLO", limit, Sentence::with_command("To find how much more it carries, run", capacity))
            }
            Verdict::Fail => ("and missed the SLO", cause, to_find_out(explain)),
            Verdict::Invalid => ("in a trial that is invalid", cause, "See to that, and run it again.".into()),
        };
        let amount = format!("The server answered {served}, {ending}");
        let aside = (found.objectives.len() == 1).then(|| clauses(&found.objectives[0].slo));
        Self { tone: found.verdict, amount, aside, limit: limit.into(), change }
    }

    /// The rest of a summary, if these sentences have not said all of it.
    pub fn rest_of(&self, mut summary: Summary) -> Option<Summary> {
        let sentences = [&self.amount, &self.limit.words, &self.change.words];
        let is_said = |text: &str| sentences.iter().any(|sentence| sentence.contains(text));
        if is_said(&summary.headline) {
            (summary.headline, summary.aside) = Default::default();
        }
        if let Some(explanation) = &mut summary.explanation {
            sentences[1..].iter().for_each(|said| *explanation = explanation.replace(*said, "").trim().to_owned());
        }
        summary.explanation.take_if(|explanation| is_said(explanation));
        summary.facts.retain(|(_, value)| !sentences.contains(&value));
        let has_words = !summary.headline.is_empty() || summary.explanation.is_some() || !summary.facts.is_empty();
        (has_words || !summary.table.is_empty() || !summary.drawing.is_empty()).then_some(summary)
    }
}

fn of_capacity(objective: &Objective, summary: Summary) -> Option<Opening> {
    if objective.capacity.is_none() && summary.tone != Verdict::Fail {
        return None;
    }
    let clause = objective.limiting_clause.as_deref();
    let (limit, remedy) = limit(objective.capacity.as_ref(), clause);
    let sentences = match (objective.finding.as_ref(), remedy) {
        (Some(finding), _) if outside_limit(objective.capacity.as_ref()).is_none() => of_finding(finding),
        (_, Some(remedy)) => (limit.into(), remedy.into()),
        (_, None) => (limit.into(), to_find_out(EXPLAIN)),
    };
    Some(Opening::under(summary, sentences))
}

/// What ended a search, and what to do about it where that is plain.
pub fn limit(capacity: Option<&Capacity>, clause: Option<&str>) -> (String, Option<&'static str>) {
    if let Some((limit, remedy)) = outside_limit(capacity) {
        return (limit.to_owned(), Some(remedy));
    }
    match (capacity.map(|capacity| capacity.interval.high), clause) {
        (None, _) => (format!("The server breaks {} even at the lightest load tried.", clause.unwrap_or("it")), None),
        (Some(None), _) => (
            "The trials set no upper bound, so the server may do more.".to_owned(),
            Some("Give the search a longer --budget."),
        ),
        (_, Some(clause)) => (format!("The server is the limit: as the load rises, {clause} breaks first."), None),
        (_, None) => ("The server is the limit.".to_owned(), None),
    }
}

/// A limit that is not the server's, with its remedy.
pub fn outside_limit(capacity: Option<&Capacity>) -> Option<(&'static str, &'static str)> {
    match capacity?.limited_by {
        LimitedBy::Server => None,
        LimitedBy::Generator => Some((
            "The load generator is the limit, so the server may do more.",
            "Give the generator more cores (-t, --generator-cpus) or a machine of its own.",
        )),
        LimitedBy::MaxRate => {
            Some(("The search stopped at --max-rate, so the server may do more.", "Raise it to find out."))
        }
    }
}

pub fn of_finding(finding: &Finding) -> (Sentence, Sentence) {
    (finding.message.as_str().into(), finding.remedy.as_str().into())
}

pub fn to_find_out(command: impl Into<String>) -> Sentence {
    Sentence::with_command("This run does not show that. To find the cause and its remedy, run", command)
}
