//! A doubt as it is stored and printed.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Share, format_budget};

/// A reason to trust a result less.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Doubt {
    pub code: DoubtCode,
    /// Absent in runs that were stored before doubts had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// The candidate, run, host or setting that the doubt is about. A code occurs once for each subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The symptom, the cause and the remedy as one text.
    pub message: String,
    /// What was observed.
    pub symptom: String,
    /// Why it happened, or what it does to the figures.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
    /// The last output of the program that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The data behind a remedy that asks for a larger budget.
    #[serde(skip)]
    pub(super) budget_advice: Option<BudgetAdvice>,
}

/// The kind of a doubt, such as `generator_lag`. docs/reference/doubts.md lists them; other versions may have others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DoubtCode(Cow<'static, str>);

impl DoubtCode {
    pub(super) const fn new(code: &'static str) -> Self {
        Self(Cow::Borrowed(code))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for DoubtCode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// How much a doubt matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The figures hold, but something is missing from them or worth knowing.
    Note,
    /// The figures may be wrong or misleading.
    Warning,
}

/// A remedy that asks for a larger `--budget`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BudgetAdvice {
    pub budget: Duration,
    /// How far the interval would then extend from the estimate.
    pub half_width: Option<Share>,
}

/// A remedy in words, with the budget that it names, if it names one.
pub(super) struct Remedy(String, Option<BudgetAdvice>);

impl<T: Into<String>> From<T> for Remedy {
    fn from(text: T) -> Self {
        Self(text.into(), None)
    }
}

impl From<BudgetAdvice> for Remedy {
    fn from(advice: BudgetAdvice) -> Self {
        let budget = format_budget(advice.budget.as_secs_f64());
        let gain = advice.half_width.map(|share| format!(" for about ±{share}")).unwrap_or_default();
        Self(format!("Try --budget {budget}{gain}; with --resume the trials so far count."), Some(advice))
    }
}

impl Doubt {
    pub(super) fn new(
        code: DoubtCode,
        severity: Option<Severity>,
        symptom: impl Into<String>,
        cause: impl Into<String>,
        remedy: impl Into<Remedy>,
    ) -> Self {
        let (symptom, cause, Remedy(remedy, budget_advice)) = (symptom.into(), cause.into(), remedy.into());
        let message = String::new();
        Self { code, severity, subject: None, message, symptom, cause, remedy, output: None, budget_advice }
            .with_new_message()
    }

    fn with_new_message(self) -> Self {
        Self { message: format!("{} {} {}", self.symptom, self.cause, self.remedy), ..self }
    }

    pub(super) fn with_output(self, output: &str) -> Self {
        Self { output: (!output.is_empty()).then(|| output.to_owned()), ..self }
    }

    /// Puts `context` before the symptom: `With 2 cores: The generator was 95% busy.`
    pub fn prefixed(self, context: impl Display) -> Self {
        Self { symptom: format!("{context}: {}", self.symptom), ..self }.with_new_message()
    }

    /// Adds `subject` to the subject, which keeps the doubt apart from others of its code. The text does not change.
    pub fn about(self, subject: impl Display) -> Self {
        let narrower = self.subject.as_ref().map(|narrower| format!(": {narrower}")).unwrap_or_default();
        Self { subject: Some(format!("{subject}{narrower}")), ..self }
    }

    /// Names `place` both before the symptom and in the subject.
    pub fn within(self, place: impl Display) -> Self {
        self.prefixed(&place).about(place)
    }

    /// Names the host that it concerns, in a run with several.
    pub fn on(self, host: &str) -> Self {
        self.within(format!("On {host}"))
    }

    /// Converts the budget in the remedy, if there is one, from that of one search to that of the whole run.
    pub fn with_budget(self, of_whole_run: impl FnOnce(Duration) -> Duration) -> Self {
        let Some(advice) = self.budget_advice else { return self };
        let Remedy(remedy, budget_advice) = BudgetAdvice { budget: of_whole_run(advice.budget), ..advice }.into();
        Self { remedy, budget_advice, ..self }.with_new_message()
    }
}
