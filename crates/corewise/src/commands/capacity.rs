//! `corewise capacity`.

use clap::Args;
use corewise_model::answer::{Answer, Problem};

use super::Searching;
use crate::inquiry::Inquiry;

/// Find how much load a server carries within a latency objective
#[derive(Args)]
#[command(after_help = "\
Without --slo, p99 must stay under the larger of 20 ms and five times its value at light load;
the support workload has its own objective, --slo support.

Examples:
  corewise capacity
  corewise capacity --stack nginx --slo 'p99<20ms'
  corewise capacity --command 'gunicorn -w {{workers}} -b 127.0.0.1:{{port}} app:app'
  corewise capacity http://127.0.0.1:8080/ --slo 'mean<5ms' --slo 'p99.9<50ms'")]
pub struct Arguments {
    #[command(flatten)]
    searching: Searching,
}

pub fn run(arguments: Arguments) -> Result<Answer, Problem> {
    let mut inquiry = Inquiry::searching("capacity", arguments.searching, Ok)?;
    let question = inquiry.capacity_question(1);
    inquiry.ask(&question, &[Default::default()], *question.budget)
}
