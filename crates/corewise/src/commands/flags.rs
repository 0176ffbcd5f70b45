//! The flags that the commands which run trials have in common.

use std::path::PathBuf;

use clap::Args;
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Rate, Span};

use crate::run::{RunMode, RunRequest};
use crate::study::Study;

#[derive(Args)]
#[group(skip)]
pub struct StudyFlags {
    #[command(flatten)]
    pub keys: Study,
    /// Replace an earlier run in the --out folder, and files in the --export folder
    #[arg(long)]
    force: bool,
    /// A study file, with a key for each flag; a flag overrides its key
    #[arg(long = "study", value_name = "FILE")]
    pub study_file: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl StudyFlags {
    /// The study file, overridden by the flags.
    pub fn study(&self) -> Result<Study, BadInput> {
        self.study_file.as_deref().map_or(Ok(Study::default()), Study::read)?.overridden_by(self.keys.clone())
    }

    pub fn request(&self) -> Result<RunRequest, BadInput> {
        Ok(RunRequest { study: self.study()?, mode: RunMode::New, force: self.force })
    }
}

/// The flags of every command that searches within a time budget.
#[derive(Args)]
#[group(skip)]
pub struct SearchFlags {
    /// The time to spend on trials, including the time to start servers; more gives a narrower confidence interval [default: 60s for each capacity, 30s for each deployment of compare or size of scale; more with think times]
    #[arg(long, value_name = "TIME")]
    budget: Option<Span>,
    /// Never send more requests a second than this
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// The most connections to open [default: as many as the load needs]
    #[arg(short, long, value_name = "N")]
    connections: Option<Count>,
    /// Continue the run in this folder; a larger --budget adds to a finished one
    #[arg(long, value_name = "RUN", conflicts_with = "out")]
    pub resume: Option<PathBuf>,
    #[command(flatten)]
    pub common: StudyFlags,
}

impl SearchFlags {
    pub fn request(mut self) -> Result<RunRequest, BadInput> {
        let keys = &mut self.common.keys.run;
        (keys.budget, keys.max_rate, keys.connections) = (self.budget, self.max_rate, self.connections);
        Ok(RunRequest { mode: self.resume.map_or(RunMode::New, RunMode::Resume), ..self.common.request()? })
    }
}

/// For a command that only reads stored runs: a key or flag that the request has besides the keys of `useful`.
pub fn first_unused(request: &RunRequest, useful: &Study) -> Result<Option<String>, BadInput> {
    let resume = matches!(request.mode, RunMode::Resume(_)).then(|| "resume".to_owned());
    Ok(request.study.first_difference(useful)?.or(resume))
}
