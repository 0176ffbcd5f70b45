//! A checked study on its way to a question: new or resumed, and then run or only planned.

use std::path::Path;
use std::time::Duration;

use corewise_lab::folder::Folder;
use corewise_model::FORMAT_VERSION;
use corewise_model::answer::{Answer, Problem};
use corewise_model::deployment::Deployment;
use corewise_model::slo::Goal;
use corewise_model::text::BadInput;
use corewise_model::trial::Trial;
use corewise_model::units::Span;
use corewise_question::{CapacityQuestion, Question};

use crate::commands::{Searching, dry_run, report, restore};
use crate::secrets::private::Private;
use crate::secrets::shareable;
use crate::study::Study;
use crate::study::check::Checked;
use crate::{resume, session};

/// The commands that take a list of core counts or quotas.
const SWEEPS: [&str; 3] = ["scale", "explain", "survey"];

pub struct Inquiry {
    /// Defaults that are written here before the question is asked are stored with the run.
    pub study: Study,
    pub checked: Checked,
    /// The trials of a resumed run.
    pub history: Vec<Trial>,
    folder: Keeping,
}

enum Keeping {
    OnlyWithOut,
    Always,
    Resumed(Folder),
    /// Nothing is run: the answer is concluded from the stored trials.
    Concluded,
}

impl Inquiry {
    /// For a command that applies a given load.
    pub fn single(question: &str, given: Study) -> Result<Self, Problem> {
        if let Some(path) = &given.conclude {
            return Self::concluded(question, path, given.clone());
        }
        restore::before(&given)?;
        Self::new(question, given, Keeping::OnlyWithOut)
    }

    fn concluded(question: &str, path: &Path, stored: Study) -> Result<Self, Problem> {
        if !(stored.on.is_empty() && stored.agent.is_empty()) {
            return Err(BadInput("that would call the run's other hosts".to_owned()).into());
        }
        let run = shareable::read(path)?;
        // No conclusion depends on these, and they may need variables or a process that are gone.
        let (header, body, env, pid, cgroup, export) = Default::default();
        let study = Study { header, body, env, pid, cgroup, export, ..stored };
        let checked = study.check(question)?;
        Ok(Self { study, checked, history: run.trials, folder: Keeping::Concluded })
    }

    /// For a command that searches within a budget. `complete` adds its defaults to the study of a new run.
    pub fn searching(
        question: &str,
        Searching { budget, max_rate, connections, resume, mut shared }: Searching,
        complete: impl FnOnce(Study) -> Result<Study, Problem>,
    ) -> Result<Self, Problem> {
        shared.flags = Study { budget, max_rate, connections, ..shared.flags };
        let mut given = shared.given()?;
        if let Some(path) = &given.conclude {
            return Self::concluded(question, path, given.clone());
        }
        restore::before(&given)?;
        if given.budget.is_some_and(|budget| budget < Span::from_millis(1000)) {
            return Err(BadInput("--budget must be at least 1s".to_owned()).into());
        }
        if let Some(path) = resume {
            let (study, checked, folder, history) = resume::resumed(question, &path, given)?;
            return Ok(Self { study, checked, history, folder: Keeping::Resumed(folder) });
        }
        if given.slo.is_empty() && given.workload.as_deref() == Some("support") {
            given.slo.push("support".parse()?);
        }
        Self::new(question, complete(given)?, Keeping::Always)
    }

    fn new(question: &str, given: Study, folder: Keeping) -> Result<Self, Problem> {
        if given.cores.len().max(given.cpu_quota.len()) > 1 && !SWEEPS.contains(&question) {
            let cause = format!("{question} takes one number for --cores or --cpu-quota; corewise scale takes a list");
            return Err(BadInput(cause).into());
        }
        // The defaults that a result depends on are written out, so that a stored study keeps its meaning.
        let mut study = Study {
            format_version: Some(FORMAT_VERSION),
            seed: given.seed.or_else(|| Some(rand::random::<u32>().into())),
            arrivals: Some(given.arrivals.unwrap_or_default()),
            ..given
        };
        let checked = study.check(question)?;
        study.timeout = Some(checked.setup.workload.timeout);
        Ok(Self { study, checked, history: Vec::new(), folder })
    }

    /// The search that the study asks for, with the whole budget. By default that is enough for so many `searches`.
    pub fn capacity_question(&mut self, searches: usize) -> CapacityQuestion {
        let (scale, study) = (self.checked.setup.workload.scale(), &mut self.study);
        let usual = Span::from_secs(CapacityQuestion::usual_budget(scale).as_secs_f64() * searches as f64);
        CapacityQuestion {
            goals: if study.slo.is_empty() { vec![Goal::usual()] } else { study.slo.clone() },
            budget: *study.budget.get_or_insert(usual),
            scale,
            expected: None,
            max_rate: study.max_rate,
            connection_cap: study.connections,
            warmup: study.warmup,
            seed: study.seed.unwrap_or_default(),
        }
    }

    /// Runs the question for about the `expected` time. `deployments` are those that it is sure to try: each is checked
    /// before anything starts, and `--dry-run` shows their plans.
    pub fn ask(
        self,
        question: &impl Question,
        deployments: &[Deployment],
        expected: Duration,
    ) -> Result<Answer, Problem> {
        let Self { study, checked, history, folder } = self;
        if let Keeping::Concluded = folder {
            let mut answer = question.conclude(&history);
            session::describe_recording(&mut answer, &checked, &history);
            let unfinished = question.next(&history).map(|_| report::unfinished(history.len()));
            return Ok(Answer { error: unfinished.or(answer.error), ..answer });
        }
        let set_up = |deployment: &Deployment| Ok((deployment.clone(), study.deploy(&checked, deployment)?));
        let setups = deployments.iter().map(set_up).collect::<Result<Vec<_>, Problem>>()?;
        if study.dry_run {
            return Ok(dry_run::answer(&study, &checked, &setups));
        }
        let folder = match (folder, study.out.as_deref()) {
            (Keeping::Resumed(folder), _) => Some(folder),
            (Keeping::OnlyWithOut, None) => None,
            (_, out) => {
                let (stored, digests) = (study.stored(&Private::of_user())?, study.digests(&checked)?);
                let folder = Folder::create(out, study.force, &stored, &checked.facts)?;
                folder.save_digests(&digests).map(|()| Some(folder))?
            }
        };
        session::run(question, &study, &checked, folder, history, expected)
    }
}
