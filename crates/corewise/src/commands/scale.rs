//! `corewise scale`.

use clap::Args;
use corewise_model::answer::{Answer, Problem};
use corewise_model::deployment::Deployment;
use corewise_model::placement::Plan;
use corewise_model::refuse;
use corewise_model::scale::Step;
use corewise_model::text::BadInput;
use corewise_model::units::Count;
use corewise_question::scale::ScaleQuestion;

use super::Searching;
use crate::inquiry::Inquiry;
use crate::study::Study;

const QUESTION: &str = "scale";

/// Find what more cores buy
#[derive(Args)]
#[command(after_help = "\
Without --cores it tries doublings, and each boundary of a cache, a NUMA node or a socket.

Examples:
  corewise scale --stack nginx
  corewise scale --stack nginx-php --workload support --cores 1,2,4,8
  corewise scale --stack nginx --per die --set placement.replicas=cache
  corewise scale --command 'gunicorn -w 2 -b 127.0.0.1:{{port}} app:app' --cpu-quota 0.5,1,2 --tune-host
  corewise scale --stack nginx --dry-run")]
pub struct Arguments {
    /// What the server grows by: core, or die (the cores that share a last-level cache) [default: core]
    #[arg(long, value_name = "UNIT")]
    per: Option<Step>,
    #[command(flatten)]
    searching: Searching,
}

pub fn run(Arguments { per, mut searching }: Arguments) -> Result<Answer, Problem> {
    searching.shared.flags.per = per;
    let mut inquiry = Inquiry::searching(QUESTION, searching, with_sizes)?;
    let Study { cores, cpu_quota, per, .. } = &inquiry.study;
    let sized =
        |cores: Option<&Count>, quota| Deployment { cores: cores.copied(), cpu_quota: quota, ..Deployment::default() };
    let deployments: Vec<_> = match cpu_quota.len() {
        0 | 1 => cores.iter().map(|cores| sized(Some(cores), None)).collect(),
        _ => cpu_quota.iter().map(|&quota| sized(cores.first(), Some(quota))).collect(),
    };
    let die = (*per == Some(Step::Die)).then(|| die(&inquiry.checked.setup.plan)).transpose()?;
    let question = ScaleQuestion { search: inquiry.capacity_question(deployments.len()), deployments, die };
    inquiry.ask(&question, &question.deployments, *question.search.budget)
}

/// Writes out the core counts, and puts them and the quotas in order.
fn with_sizes(mut study: Study) -> Result<Study, Problem> {
    study.cpu_quota.sort();
    study.cpu_quota.dedup();
    let by_quota = study.cpu_quota.last().filter(|_| study.cpu_quota.len() > 1).copied();
    refuse_mixtures(&study, by_quota.is_some())?;
    let given = !study.cores.is_empty();
    if !given {
        study.cores = match by_quota {
            Some(most) => vec![Count(most.cpus().ceil() as u32)],
            None => study.usual_core_counts()?,
        };
    }
    study.cores.sort();
    study.cores.dedup();
    if study.per == Some(Step::Die) {
        let Count(die) = die(&study.check(QUESTION)?.setup.plan)?;
        if let Some(Count(odd)) = study.cores.iter().find(|cores| given && cores.0 % die != 0) {
            return Err(
                BadInput(format!("--cores {odd} is no whole number of dies, which have {die} cores here")).into()
            );
        }
        study.cores.retain(|cores| cores.0 % die == 0);
    }
    if by_quota.is_none() && study.cores.len() < 2 {
        let cause = match study.per {
            _ if given => "scale compares several sizes, as in --cores 1,2,4; corewise capacity measures one",
            Some(Step::Die) => "this machine has too few dies to compare; leave out --per die",
            _ => "this machine has too few cores to compare; try --cpu-quota 0.25,0.5 --tune-host",
        };
        return Err(BadInput(cause.to_owned()).into());
    }
    Ok(study)
}

fn refuse_mixtures(study: &Study, by_quota: bool) -> Result<(), BadInput> {
    if study.url.is_some() {
        refuse!("scale changes the server's cores, which corewise cannot do to a URL; use --stack or --command")
    } else if by_quota && (study.cores.len() > 1 || study.per == Some(Step::Die)) {
        refuse!("scale varies the cores or the quota, not both; with a list of quotas, give --cores one number")
    } else {
        Ok(())
    }
}

/// The cores that share a last-level cache with the server's first.
fn die(plan: &Plan) -> Result<Count, BadInput> {
    let first = plan.cores.iter().find(|core| !core.cpus.common(&plan.server).is_empty()).and_then(|core| core.cache);
    match plan.cores.iter().filter(|core| first.is_some() && core.cache == first).count() {
        0 => refuse!("--per die needs to know which cores share a cache, and this machine does not say"),
        cores => Ok(Count(cores as u32)),
    }
}
