//! One file for each command.

pub mod agent;
pub mod backend;
pub mod capacity;
pub mod init;
pub mod load;
pub mod report;
pub mod serve;
pub mod site;

use std::path::PathBuf;

use clap::Args;
use corewise_model::FORMAT_VERSION;
use corewise_model::text::BadInput;

use crate::study::{RUN, Study};

/// The flags of every command that runs trials.
#[derive(Args)]
struct Shared {
    #[command(flatten)]
    flags: Study,
    /// A study file, which can say all that flags can; a flag overrides it
    #[arg(long, value_name = "FILE", help_heading = RUN)]
    study: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long, help_heading = RUN)]
    json: bool,
}

impl Shared {
    /// The flags over the study file.
    fn given(self) -> Result<Study, BadInput> {
        self.study.as_deref().map_or(Ok(Study::default()), Study::read)?.overridden_by(self.flags)
    }
}

/// Writes out the defaults that a result depends on, so that a stored study keeps its meaning.
fn completed(study: Study) -> Study {
    Study {
        format_version: Some(FORMAT_VERSION),
        seed: study.seed.or_else(|| Some(rand::random::<u32>().into())),
        arrivals: Some(study.arrivals.unwrap_or_default()),
        ..study
    }
}
