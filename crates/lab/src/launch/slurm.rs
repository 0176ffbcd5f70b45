//! `slurm:OPTIONS`: an agent for each task that srun would start with these options.
//!
//! One srun cannot talk to its tasks individually. So the first srun's tasks only report where they are and hold their
//! allocation, and each agent gets its own srun that overlaps one of them. Within an allocation the first is a step.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::launch::replies::{TASK, Task};
use crate::launch::runner::{RemoteRunner, owned};
use crate::launch::subprocess::Subprocess;

const HOLDER_SCRIPT: &str = r#"echo "$0 $SLURM_JOB_ID $SLURM_NTASKS $SLURM_PROCID $SLURMD_NODENAME $SLURM_LOCALID" \
    $(sed -n 's/^Cpus_allowed_list://p' /proc/self/status); exec cat >/dev/null"#;

/// Options that redirect the tasks' input or output, or run something else.
const RESERVED: &[&str] = &["-i", "--input", "-o", "--output", "--pty", "--multi-prog", "--test-only", ":"];

const EXCLUSIVE: &str = "--exclusive";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmJob(Vec<String>);

impl FromStr for SlurmJob {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let options = shell_words::split(text).map_err(|error| BadInput(format!("slurm:{text}: {error}")))?;
        if options.first().is_some_and(|word| !word.starts_with('-')) {
            return refuse!("slurm: takes the options of srun, as in 'slurm:--ntasks=4 --cpus-per-task=8'");
        }
        match options.iter().filter_map(|option| option.split('=').next()).find(|name| RESERVED.contains(name)) {
            Some(name) => refuse!("slurm: cannot take '{name}', since corewise runs the tasks and speaks to them"),
            None => Ok(Self(options)),
        }
    }
}

impl SlurmJob {
    /// Whether it has one of these options, with its value in the same word or the next.
    fn has(&self, names: &[&str]) -> bool {
        self.0.iter().any(|word| names.iter().any(|name| word.starts_with(name)))
    }

    /// Whether `--exclusive` asks for whole nodes. srun also treats it as `--exact`, which leaves each task one CPU
    /// within an allocation, or when the number of tasks is given.
    fn wants_whole_nodes(&self, is_step: bool) -> bool {
        self.0.iter().any(|word| word == EXCLUSIVE)
            && !self.has(&["-c", "--cpus-per-task", "--cpu-bind", "--exact", "--hint"])
            && (!is_step || self.has(&["-N", "--nodes", "-w", "--nodelist"]))
    }

    /// Allocates the tasks, waiting in the queue for as long as that takes.
    pub fn allocate(&self, cancelled: &AtomicBool) -> Result<Vec<RemoteRunner>, String> {
        let is_step = std::env::var_os("SLURM_JOB_ID").is_some() || self.has(&["--jobid"]);
        let whole_nodes = self.wants_whole_nodes(is_step);
        // Without it, a step has its nodes' CPUs to itself.
        let options = self.0.iter().filter(|word| !(is_step && whole_nodes && *word == EXCLUSIVE));
        let mut srun = Command::new("srun");
        srun.args(["--job-name=corewise", "--mpi=none"]).args(options).args(["sh", "-c", HOLDER_SCRIPT, TASK]);
        let mut holder = Subprocess::start(srun)?;
        holder.forward_errors(&["waiting for resources", "temporarily disabled"]);
        let mut tasks = BTreeMap::new();
        loop {
            // A site's prolog may print too.
            let Some(task) = Task::read(&holder.read_line(Duration::MAX, cancelled)?) else { continue };
            let count = task.count;
            tasks.insert(task.rank, task);
            if tasks.len() >= count {
                break;
            }
        }
        let holder = Arc::new(holder);
        Ok(tasks.values().map(|task| task.runner(whole_nodes, holder.clone())).collect())
    }
}

impl Task {
    fn runner(&self, whole_node: bool, holder: Arc<Subprocess>) -> RemoteRunner {
        let mut prefix = owned(&["srun", "--jobid", &self.job, "--nodelist", &self.node, "--nodes=1", "--ntasks=1"]);
        prefix.extend(owned(&["--job-name=corewise-agent", "--mpi=none", "--unbuffered", "--quiet"]));
        // Slurm would give steps that overlap the same CPUs. Each gets all, and keeps to those of its task.
        prefix.extend(owned(&["--overlap", "--whole", "--cpu-bind=none"]));
        if !whole_node {
            prefix.extend(owned(&["taskset", "--cpu-list", &self.cpus]));
        }
        RemoteRunner {
            name: format!("{}/{}", self.node, self.number),
            prefix,
            hidden: inherited_options(),
            holder: Some(holder),
            ..RemoteRunner::default()
        }
    }
}

/// The variables to hide from an agent's srun. They describe the enclosing allocation, which does not fit one task.
fn inherited_options() -> Vec<OsString> {
    const CLUSTER_VARIABLES: &[&str] = &["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_WORKING_CLUSTER"];
    let is_option =
        |name: &str| (name.starts_with("SLURM_") || name.starts_with("SRUN_")) && !CLUSTER_VARIABLES.contains(&name);
    std::env::vars_os().map(|(name, _)| name).filter(|name| name.to_str().is_some_and(is_option)).collect()
}
