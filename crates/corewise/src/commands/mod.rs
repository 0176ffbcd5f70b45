//! One file for each command.

pub mod adapt;
pub mod agent;
pub mod backend;
pub mod capacity;
pub mod compare;
pub mod cost;
pub mod dry_run;
pub mod explain;
pub mod export;
pub mod generate;
pub mod host;
pub mod init;
pub mod load;
pub mod replay;
pub mod report;
pub mod restore;
pub mod scale;
pub mod serve;
pub mod site;
pub mod survey;
pub mod trace;
pub mod tune;

use std::path::PathBuf;

use clap::Args;
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Rate, Span};

use crate::study::{RUN, Study};

/// The flags of every command that runs trials.
#[derive(Args)]
pub struct Shared {
    #[command(flatten)]
    pub flags: Study,
    /// A study file, which can say all that flags can; a flag overrides it
    #[arg(long, value_name = "FILE", help_heading = RUN)]
    study: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long, help_heading = RUN)]
    json: bool,
}

impl Shared {
    /// The flags over the study file.
    pub fn given(&self) -> Result<Study, BadInput> {
        self.study.as_deref().map_or(Ok(Study::default()), Study::read)?.overridden_by(self.flags.clone())
    }

    /// The files that the command will read.
    pub fn input_files(&self) -> Vec<PathBuf> {
        self.study.iter().cloned().chain(self.given().iter().flat_map(Study::input_files)).collect()
    }
}

/// The flags of every command that searches within a budget.
#[derive(Args)]
pub struct Searching {
    /// The time to spend on trials; more gives a narrower interval [default: 60s for each capacity, or more for users who think]
    #[arg(long, value_name = "TIME")]
    pub budget: Option<Span>,
    /// Never offer more requests a second than this
    #[arg(long, value_name = "RATE")]
    pub max_rate: Option<Rate>,
    /// The most connections to open [default: as many as the load needs]
    #[arg(short, long, value_name = "N")]
    pub connections: Option<Count>,
    /// Go on with the run in this folder; a larger --budget adds to a finished one
    #[arg(long, value_name = "RUN", conflicts_with = "out")]
    pub resume: Option<PathBuf>,
    #[command(flatten)]
    pub shared: Shared,
}
