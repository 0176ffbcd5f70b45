//! Parses the output of `install.sh`, of srun's tasks and of kubectl.

/// The prefix of a task's line.
pub const TASK: &str = "corewise-task";

/// A line of `install.sh`.
#[derive(Debug, PartialEq, Eq)]
pub enum Installing<'a> {
    /// The path of the copy.
    Ready(&'a str),
    Send,
    /// Why one folder cannot hold a copy.
    Refused(&'a str),
    Nowhere,
    MissingTool(&'a str),
    OtherSystem(&'a str),
    /// Why the copy does not run.
    Broken(&'a str),
    /// A terminal has changed the line ending.
    Mangled,
    /// Output of a login script.
    Noise(&'a str),
}

impl<'a> Installing<'a> {
    pub fn read(line: &'a str) -> Self {
        const MARK: &str = "corewise-";
        match line.strip_prefix(MARK).and_then(|rest| rest.split_once(' ')) {
            _ if line.ends_with('\r') => Self::Mangled,
            Some(("ready", path)) => Self::Ready(path),
            Some(("send", _)) => Self::Send,
            Some(("refused", cause)) => Self::Refused(cause),
            Some(("nowhere", _)) => Self::Nowhere,
            Some(("lacks", tool)) => Self::MissingTool(tool),
            Some(("foreign", system)) => Self::OtherSystem(system),
            Some(("broken", cause)) => Self::Broken(cause),
            _ => Self::Noise(line.split(MARK).next().unwrap_or_default()),
        }
    }
}

/// Where one of srun's tasks is.
pub struct Task {
    pub job: String,
    pub count: usize,
    pub rank: usize,
    pub node: String,
    /// Its number among the tasks on that node.
    pub number: String,
    pub cpus: String,
}

impl Task {
    pub fn read(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_once(TASK)?.1.split_whitespace().map(str::to_owned).collect();
        let [job, count, rank, node, number, cpus] = words.try_into().ok()?;
        Some(Self { job, count: count.parse().ok()?, rank: rank.parse().ok()?, node, number, cpus })
    }
}

/// Parses a line with a pod's name, phase and deletion time. None if the pod has ended, or is being deleted.
pub fn running_pod(line: &str) -> Result<Option<&str>, String> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [pod, "Running"] => Ok(Some(pod)),
        [_, "Succeeded" | "Failed"] | [_, _, _] => Ok(None),
        // Skipping it would measure with fewer hosts than intended.
        [pod, phase] => Err(format!("pod {pod} is {phase}; wait until it is Running")),
        _ => Err(format!("kubectl listed '{line}' as a pod")),
    }
}
