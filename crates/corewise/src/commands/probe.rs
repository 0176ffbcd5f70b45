//! `corewise probe`.

use std::time::Duration;

use clap::Args;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::text::BadInput;
use corewise_question::ProbeQuestion;

use super::flags::StudyFlags;
use crate::run::Runner;
use crate::run_command::RunCommand;

/// Send each request or visit once, and print every exchange, check and capture
#[derive(Args)]
#[command(after_help = "\
The exit code is 3 if an exchange fails.

Examples:
  corewise probe http://127.0.0.1:8000 --workload api.toml
  corewise probe localhost:8080/orders --body @order.json --reveal")]
pub struct Arguments {
    /// Show the values that may be secret, such as tokens, cookies and passwords
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    common: StudyFlags,
}

pub fn run(Arguments { reveal, common }: Arguments) -> Result<CommandResult, CommandError> {
    if common.keys.run.out.is_some() {
        return Err(BadInput("probe stores nothing; leave out --out, or save the output of --json".to_owned()).into());
    }
    let mut request = common.request()?;
    request.study.run.out = None;
    let mut runner = Runner::new(RunCommand::Probe, request, |_| Ok(()))?;
    if runner.experiment.setup.workload.playlist().is_some() {
        let instead =
            "corewise replay sends it, and corewise workload import turns a HAR file into a workload to probe";
        return Err(BadInput(format!("probe takes no recording: {instead}")).into());
    }
    runner.experiment.reveals_transcript = reveal;
    let question = ProbeQuestion { seed: runner.experiment.study.run.seed.unwrap_or_default(), masked: !reveal };
    runner.run(&question, &[Default::default()], Duration::ZERO)
}
