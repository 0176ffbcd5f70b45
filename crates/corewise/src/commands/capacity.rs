//! `corewise capacity`.

use clap::Args;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::text::BadInput;
use corewise_model::units::Rate;
use corewise_question::{Question, SizingQuestion};

use super::flags::SearchFlags;
use crate::run::{RunRequest, Runner};
use crate::run_command::RunCommand;

/// Find the highest load at which a server meets a latency SLO, with a confidence interval
#[derive(Args)]
#[command(after_help = "\
Without --slo, p99 must stay under the larger of 20 ms and five times its value at light load;
the support workload has its own SLO, --slo support.

Examples:
  corewise capacity
  corewise capacity --stack nginx --slo 'p99<20ms'
  corewise capacity --stack nginx-php --target-load 5000 --headroom 30%
  corewise capacity --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app'
  corewise capacity http://127.0.0.1:8080/ --slo 'mean<5ms' --slo 'p99.9<50ms'")]
pub struct Arguments {
    /// Say how many such servers this load takes, in the unit of the capacity
    #[arg(long, value_name = "LOAD")]
    target_load: Option<Rate>,
    /// The share of each server's capacity to keep unused at the target load, such as 30% [default: 0%]
    #[arg(long, value_name = "PERCENT")]
    headroom: Option<String>,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(Arguments { target_load, headroom, mut search }: Arguments) -> Result<CommandResult, CommandError> {
    (search.common.keys.run.target_load, search.common.keys.run.headroom) = (target_load, headroom);
    measure(search.request()?)
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Capacity, request, |_| Ok(()))?;
    let (search, keys) = (runner.capacity_question(1), &runner.experiment.study.run);
    let (budget, headroom) = (*search.budget, keys.headroom()?);
    let question: &dyn Question = match keys.target_load {
        Some(Rate(target_load)) => &SizingQuestion { search, target_load, headroom: headroom.unwrap_or_default() },
        None if headroom.is_some() => return Err(BadInput("--headroom goes with --target-load".to_owned()).into()),
        None => &search,
    };
    runner.run(question, &[Default::default()], budget)
}
