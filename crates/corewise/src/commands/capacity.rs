//! `corewise capacity`.

use clap::Args;
use corewise_model::results::{CommandError, CommandResult};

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
  corewise capacity --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app'
  corewise capacity http://127.0.0.1:8080/ --slo 'mean<5ms' --slo 'p99.9<50ms'")]
pub struct Arguments {
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(arguments: Arguments) -> Result<CommandResult, CommandError> {
    measure(arguments.search.request()?)
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Capacity, request, |_| Ok(()))?;
    let question = runner.capacity_question(1);
    runner.run(&question, &[Default::default()], *question.budget)
}
