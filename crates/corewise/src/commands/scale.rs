//! `corewise scale`.

use std::collections::BTreeMap;

use clap::Args;
use corewise_lab::Cluster;
use corewise_model::cpus::CpuList;
use corewise_model::deployment::Deployment;
use corewise_model::placement::PlacementPlan;
use corewise_model::refuse;
use corewise_model::results::scale::ScaleStep;
use corewise_model::results::{CommandError, CommandResult};
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Span};
use corewise_question::scale::ScaleQuestion;

use super::flags::SearchFlags;
use crate::experiment::{Experiment, ExperimentBuilder, placement};
use crate::output::note;
use crate::run::{RunRequest, Runner};
use crate::run_command::RunCommand;
use crate::study::DeploymentKeys;

/// Measure how the capacity scales with more cores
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
    per: Option<ScaleStep>,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(Arguments { per, mut search }: Arguments) -> Result<CommandResult, CommandError> {
    search.common.keys.deployment.per = per;
    measure(search.request()?)
}

pub fn measure(request: RunRequest) -> Result<CommandResult, CommandError> {
    let mut runner = Runner::new(RunCommand::Scale, request, add_sizes)?;
    let Experiment { study, hosts, setup, .. } = &runner.experiment;
    let (DeploymentKeys { cores, cpu_quota, per, .. }, is_dry_run) = (&study.deployment, study.run.dry_run);
    let sized =
        |cores: Option<&Count>, quota| Deployment { cores: cores.copied(), cpu_quota: quota, ..Deployment::default() };
    let mut deployments: Vec<_> = match cpu_quota.len() {
        0 | 1 => cores.iter().map(|cores| sized(Some(cores), cpu_quota.first().copied())).collect(),
        _ => cpu_quota.iter().map(|&quota| sized(cores.first(), Some(quota))).collect(),
    };
    let sizes = deployments.len();
    let alone = |cpus| Deployment { server_cpus: Some(cpus), ..sized(cores.first(), cpu_quota.first().copied()) };
    let mut die = None;
    if *per == Some(ScaleStep::Die) {
        deployments.splice(1..1, other_dies(hosts, &study.deployment)?.into_iter().map(alone));
        die = Some(die_size(&setup.plan)?);
    }
    let question = ScaleQuestion { search: runner.interleaved_question(deployments.len()), deployments, die };
    let budget = question.search.budget;
    let result = runner.run(&question, &question.deployments, *budget)?;
    if is_dry_run {
        let time =
            if budget.as_secs() < 120 { budget.to_string() } else { format!("{} minutes", budget.as_secs() / 60) };
        note(&format!("The {sizes} sizes would take about {time}; --budget changes that."));
    }
    Ok(result)
}

/// Adds the default core counts, and sorts them and the quotas.
fn add_sizes(builder: &mut ExperimentBuilder) -> Result<(), CommandError> {
    let mut keys = builder.study.deployment.clone();
    keys.cpu_quota.sort();
    keys.cpu_quota.dedup();
    let (by_quota, by_die, are_given) =
        (keys.cpu_quota.len() > 1, keys.per == Some(ScaleStep::Die), !keys.cores.is_empty());
    let refused = |cause: &str| Err(BadInput(cause.to_owned()).into());
    if builder.study.target.url.is_some() {
        return refused(
            "scale changes the server's cores, which corewise cannot do to a URL; use --stack or --command",
        );
    } else if by_quota && (keys.cores.len() > 1 || by_die) {
        return refused(
            "scale varies the cores or the quota, not both; with a list of quotas, give --cores one number",
        );
    } else if !are_given && by_quota {
        keys.cores = vec![Count(placement::plan(builder.hosts()?, &keys, None)?.server_cores().count() as u32)];
    } else if !are_given {
        keys.cores = placement::default_core_counts(builder.hosts()?, &keys)?;
    }
    keys.cores.sort();
    keys.cores.dedup();
    if by_die {
        keys.cores = in_whole_dies(builder.hosts()?, &keys, are_given)?;
    }
    if !by_quota && keys.cores.len() < 2 {
        return refused(match (are_given, by_die) {
            (true, _) => "scale compares several sizes, as in --cores 1,2,4; corewise capacity measures one",
            (_, true) => "this machine has too few whole dies of one size to compare; leave out --per die",
            _ => "this machine has too few cores to compare; try --cpu-quota 0.25,0.5 --tune-host",
        });
    }
    let other_dies = if by_die { other_dies(builder.hosts()?, &keys)?.len() } else { 0 };
    let searches = keys.cores.len().max(keys.cpu_quota.len()) + other_dies;
    if builder.study.run.budget.is_some_and(|budget| budget < Span::from_secs(searches as f64)) {
        return refused(&format!("--budget is for all {searches} searches, so it must be at least {searches}s"));
    }
    builder.study.deployment = keys;
    Ok(())
}

/// The core counts whose plans fill dies of one size and touch no other. If the counts `are_given`, any other is refused.
fn in_whole_dies(hosts: &Cluster, keys: &DeploymentKeys, are_given: bool) -> Result<Vec<Count>, BadInput> {
    let mut whole = Vec::new();
    let Count(die) = die_size(&placement::plan(hosts, keys, Some(Count(1)))?)?;
    for &cores in &keys.cores {
        let mut taken = BTreeMap::<_, u32>::new();
        let plan = placement::plan(hosts, keys, Some(cores))?;
        plan.server_cores().for_each(|core| *taken.entry(core.cache).or_default() += 1);
        if taken.iter().all(|(&cache, &count)| count == die && cores_sharing(&plan, cache) == die) {
            whole.push(cores);
        } else if are_given {
            let taken = Vec::from_iter(taken.values().map(u32::to_string)).join("+");
            let cause = format!("is not a whole number of dies, which have {die} cores here: it would take {taken}");
            return refuse!("--cores {} {cause}", cores.0);
        }
    }
    Ok(whole)
}

/// If the smallest size is one die, the CPUs of each other die that the largest size uses. They are measured alone too,
/// since dies differ in speed.
fn other_dies(hosts: &Cluster, keys: &DeploymentKeys) -> Result<Vec<CpuList>, BadInput> {
    let [base, largest] =
        [keys.cores.first(), keys.cores.last()].map(|cores| placement::plan(hosts, keys, cores.copied()));
    let (base, largest, mut dies) = (base?, largest?, BTreeMap::<_, Vec<usize>>::new());
    for core in largest.server_cores().filter(|core| !core.holds_any(&base.server)) {
        dies.entry(core.cache).or_default().extend(core.cpus.common(&largest.server).iter());
    }
    let is_one_die = base.server_cores().count() as u32 == die_size(&base)?.0;
    // A die may be unable to run alone, such as one without a NIC of its own under a direct mapping.
    let can_run = |cpus: &CpuList| {
        placement::plan(hosts, &DeploymentKeys { server_cpus: Some(cpus.clone()), ..keys.clone() }, None).is_ok()
    };
    Ok(dies.into_values().map(CpuList::from_iter).filter(|cpus| is_one_die && can_run(cpus)).collect())
}

/// How many cores share a last-level cache with the server's first.
fn die_size(plan: &PlacementPlan) -> Result<Count, BadInput> {
    match plan.server_cores().next().and_then(|core| core.cache) {
        None => refuse!("--per die needs to know which cores share a cache, and this machine does not say"),
        cache => Ok(Count(cores_sharing(plan, cache))),
    }
}

fn cores_sharing(plan: &PlacementPlan, cache: Option<usize>) -> u32 {
    plan.cores.iter().filter(|core| core.cache == cache).count() as u32
}
