//! From a study to what the lab needs, in one step that refuses all bad input before anything starts.

use std::collections::BTreeMap;
use std::path::Path;

use corewise_host::Topology;
use corewise_host::settings::Wanted;
use corewise_lab::{Hands, Host, Placement, Server, Setup, Station, Watched};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::deployment::Deployment;
use corewise_model::placement::{Feed, Plan};
use corewise_model::refuse;
use corewise_model::run::Facts;
use corewise_model::settings::Settings;
use corewise_model::slo::{Clause, Limit, PER_MEGABYTE, Test};
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Span;
use corewise_stack::Stack;
use corewise_workload::Workload;
use url::Position;

use super::Study;
use super::connections::tls_name;
use super::hosts::posts;
use super::inputs::{Content, ServerFile, server_files};
use super::placement::PLACEMENT;
use super::target::{BUILTIN, COMMAND, STACK, Target};
use super::workload::{Chosen, described};
use super::workload_keys::is_workload_key;
use crate::secrets::redact::Redactor;
use crate::secrets::scrub::Secrets;

const HOST: &str = "host.";

pub struct Checked {
    pub secrets: Secrets,
    pub setup: Setup,
    pub facts: Facts,
    pub topology: Topology,
    /// What the run folder keeps of the workload: file names to their text.
    pub workload_files: BTreeMap<String, String>,
    /// The files that say what is sent, by their names.
    pub sent_files: BTreeMap<String, Content>,
    /// A checksum of the files that the workload's file names.
    pub attachments: crc32fast::Hasher,
    /// Those of the target and of the candidates.
    pub stacks: Vec<Stack>,
    pub server_files: Vec<ServerFile>,
}

impl Study {
    /// Where the study lists several core counts or quotas, this is for the last.
    pub fn check(&self, question: &str) -> Result<Checked, Problem> {
        if self.conclude.is_none() {
            self.refuse_masks()?;
        }
        let secrets = self.redacted(Path::new(""))?.secrets;
        self.check_with(question, secrets.clone()).map_err(|problem| secrets.in_problem(problem))
    }

    fn check_with(&self, question: &str, mut secrets: Secrets) -> Result<Checked, Problem> {
        let (target, mut redactor) = (self.target()?, Redactor::default());
        let Chosen { workload, name, files: workload_files, sent, .. } = self.judged_workload(&target)?;
        let named = name.map(|name| name + ": ").unwrap_or_default();
        let setup = self.setup(&target, workload)?;
        let name = match &target {
            Target::Url(url) => redactor.url(url.as_str()),
            Target::Stack(stack) if stack.name() == BUILTIN => "the built-in server".to_owned(),
            Target::Command(stack) | Target::Stack(stack) => stack.name().to_owned(),
        };
        let protocol = if self.http2 { ", over HTTP/2" } else { "" };
        let facts = Facts {
            directory: std::env::current_dir().ok().filter(|path| path.to_str().is_some()),
            workload: described(&format!("{named}{}{protocol}", setup.workload), &workload_files),
            settings: match &setup.server {
                Server::Url { .. } => Settings::new(),
                Server::Stack(it) => self.shown_settings(Some(it.stack()), it.settings(), &mut redactor),
            },
            hosts: self.cluster()?.facts(&setup),
            ..Facts::without_trials(question, name)
        };
        secrets.settings.extend(redactor.masked.clone());
        let stacks = self.stacks();
        for process in stacks.iter().flat_map(|stack| &stack.own().processes) {
            redactor.arguments(process.words.get(1..).unwrap_or_default());
            process.variables.iter().for_each(|value| drop(redactor.variable(value)));
        }
        secrets.values.extend(
            redactor.masked.into_iter().map(String::into_bytes).chain(sent.values).chain(sent.filled_in.clone()),
        );
        secrets.in_paths = sent.filled_in;
        secrets.has_unlisted = sent.has_unlisted;
        let (topology, server_files) = (self.topology()?, server_files(&stacks));
        Ok(Checked {
            secrets,
            setup,
            facts,
            topology,
            workload_files,
            sent_files: sent.files,
            attachments: sent.attachments,
            stacks,
            server_files,
        })
    }

    /// Of its target and its candidates. One that is faulty is refused where it is deployed.
    fn stacks(&self) -> Vec<Stack> {
        let candidates =
            (0..self.candidates.len()).map(|index| Deployment { candidate: Some(index), ..Deployment::default() });
        let targets = candidates.chain([Deployment::default()]).flat_map(|it| self.changed_by(&it)?.target());
        targets
            .filter_map(|target| if let Target::Command(it) | Target::Stack(it) = target { Some(it) } else { None })
            .collect()
    }

    /// What the lab needs for a deployment of this study, which was `checked` as it stands.
    pub fn deploy(&self, checked: &Checked, deployment: &Deployment) -> Result<Setup, Problem> {
        self.deploy_quoting(checked, deployment).map_err(|problem| checked.secrets.in_problem(problem))
    }

    /// Its refusals may quote secrets.
    fn deploy_quoting(&self, checked: &Checked, deployment: &Deployment) -> Result<Setup, Problem> {
        let study = self.changed_by(deployment)?;
        let mut target = study.target()?;
        // A stack folder that is edited during the run must not change what is measured.
        if let Target::Stack(stack) = &mut target
            && let Some(as_checked) = checked.stacks.iter().find(|checked| checked.name() == stack.name())
        {
            stack.clone_from(as_checked);
        }
        // Reading a workload can take long.
        let changes_it = deployment.candidate.is_some() || deployment.settings.keys().any(|key| is_workload_key(key));
        let workload =
            if changes_it { study.judged_workload(&target)?.workload } else { checked.setup.workload.clone() };
        study.setup(&target, workload)
    }

    pub fn changed_by(&self, deployment: &Deployment) -> Result<Self, BadInput> {
        let mut study = self.clone();
        if let Some(candidate) = deployment.candidate.and_then(|index| self.candidates.get(index)) {
            let named = |prefix| candidate.strip_prefix(prefix).map(str::to_owned);
            (study.stack, study.command) = (named(STACK), named(COMMAND));
            study.url = (study.stack.is_none() && study.command.is_none()).then(|| candidate.clone());
        }
        study.preset = deployment.preset.as_deref().map(str::parse).transpose()?.or(study.preset);
        study.cores = deployment.cores.map_or(study.cores, |cores| vec![cores]);
        study.cpu_quota = deployment.cpu_quota.map_or(study.cpu_quota, |quota| vec![quota]);
        study.server_cpus = deployment.server_cpus.clone().or(study.server_cpus);
        study.set.retain(|(key, _)| !deployment.settings.contains_key(key));
        study.set.extend(deployment.settings.iter().map(|(key, label)| (key.clone(), self.labelled(key, label))));
        Ok(study)
    }

    /// The workload, held against the objectives that will judge it.
    fn judged_workload(&self, target: &Target) -> Result<Chosen, Problem> {
        let path = self.path.as_ref().map(ToString::to_string);
        if self.url.iter().chain(&path).any(|text| text.rsplit('@').next().is_some_and(|rest| rest.contains("{{env.")))
        {
            let cause = "{{env.NAME}} is not filled in within a URL or path; let the shell do that";
            return Err(BadInput(cause.to_owned()).into());
        }
        let mut chosen = self.workload(target)?;
        let classes: Vec<_> = chosen.workload.classes().into_iter().map(|class| class.name).collect();
        for class in self.slo.iter().flat_map(|goal| &goal.clauses).filter_map(|clause| clause.class.as_ref()) {
            if !classes.contains(class) {
                return Err(unknown("request class", class, classes.iter().map(String::as_str)).within("--slo").into());
            }
        }
        chosen.workload.timeout = self.timeout.unwrap_or(chosen.workload.timeout.max(self.least_timeout()));
        Ok(chosen)
    }

    fn setup(&self, target: &Target, workload: Workload) -> Result<Setup, Problem> {
        let (options, watched) = (self.options()?, self.watched(target)?);
        let (stations, crews) = match target {
            Target::Url(url) => {
                let (tls_name, replicas) = (tls_name(url, &options)?, self.replicas(url)?);
                let Placement { plans, crews } =
                    self.place(Some(&Vec::from_iter(replicas.iter().flatten().map(|it| it.ip()))))?;
                let server = Server::Url {
                    replicas,
                    authority: url[Position::BeforeHost..Position::AfterPort].to_owned(),
                    tls_name,
                };
                let station = |plan| Station { server: server.clone(), watched: None, plan, host: None };
                (plans.into_iter().map(|plan| plan.map(station)).collect(), crews)
            }
            Target::Command(stack) | Target::Stack(stack) => {
                let Placement { plans, crews } = self.place(None)?;
                (self.stations(stack, plans)?, crews)
            }
        };
        let sources = self.cluster()?.sources(&self.source)?;
        let hands = crews.into_iter().zip(sources).map(|(crew, sources)| Hands { crew, sources }).collect();
        let mut stations = stations.into_iter();
        let first = stations.next().flatten().ok_or_else(|| ProblemCode::Internal.because("the server has no host"))?;
        let Station { server, plan, host, .. } = first;
        Ok(Setup { server, watched, plan, host, further: stations.collect(), hands, workload, options })
    }

    /// For each host of the server.
    fn stations(&self, stack: &Stack, mut plans: Vec<Option<Plan>>) -> Result<Vec<Option<Station>>, Problem> {
        for key in self.settings_under(HOST).keys() {
            let tier = key[HOST.len()..].strip_suffix("_frequency");
            if let Some(tier) = tier.filter(|tier| !stack.tiers().contains(tier)) {
                return Err(unknown("tier", tier, stack.tiers()).within(key).into());
            }
        }
        let (cluster, mut given) = (self.cluster()?, self.settings());
        if self.http2 && stack.settings().any(|(name, _)| name == "http2") {
            given.entry("http2".to_owned()).or_insert("true".to_owned());
        }
        if cluster.servers.len() > 1 && (self.export.is_some() || self.pid.is_some() || self.cgroup.is_some()) {
            return Err(BadInput("--export, --pid and --cgroup go with a server on one host".to_owned()).into());
        }
        let posts = posts(cluster, stack, &mut plans)?;
        let station = |host: &Host, mut plan: Plan, post| {
            if let Some(address) = self.listen {
                let feed =
                    Feed { nic: address.to_string(), address: Some(address), node: None, queue_cpus: Vec::new() };
                plan.replicas.iter_mut().for_each(|replica| replica.nics = vec![feed.clone()]);
            }
            let named = |cause| BadInput(host.named(cause));
            let mut description = stack.post(&given, self.preset.unwrap_or_default(), &plan, post).map_err(named)?;
            host.rehearse(&mut description)?;
            let wanted = self.host_settings(host, &plan).map_err(named)?;
            Ok(Station { server: Server::Stack(description.into()), watched: None, plan, host: wanted })
        };
        let each = cluster.servers.iter().zip(plans).zip(posts);
        each.map(|((host, plan), post)| plan.map(|plan| station(host, plan, post)).transpose()).collect()
    }

    fn host_settings(&self, host: &Host, plan: &Plan) -> Result<Option<Wanted>, BadInput> {
        let (mut given, mut quota) = (self.settings_under(HOST), self.cpu_quota.last().copied());
        if !host.tiers.is_empty() {
            // The rest is for the hosts that clients call.
            given.retain(|key, _| key.ends_with("sysctls") || key.ends_with("_frequency"));
            quota = None;
        }
        match given.keys().map(String::as_str).chain(quota.map(|_| "--cpu-quota")).next() {
            _ if self.tune_host => Wanted::new(&given, quota, &host.about.topology, plan).map(Some),
            Some(name) => refuse!("{name} changes this host for the length of the run; allow that with --tune-host"),
            None => Ok(None),
        }
    }

    /// A shorter timeout would make the objectives stricter than they say.
    fn least_timeout(&self) -> Span {
        let needed = |clause: &Clause<Limit>| match clause.test {
            // At the least speed, this is time for 6 MB: twice the largest generated download.
            Test::Latency(_, Limit::Absolute(limit))
                if clause.class.as_ref().is_some_and(|class| class.ends_with(PER_MEGABYTE)) =>
            {
                Some(6.0 * limit.as_secs_f64())
            }
            Test::Latency(_, Limit::Absolute(limit)) => Some(2.0 * limit.as_secs_f64()),
            _ => None,
        };
        Span::from_secs(self.slo.iter().flat_map(|goal| &goal.clauses).filter_map(needed).fold(0.0, f64::max).ceil())
    }

    /// Those of the stack or command.
    pub(super) fn settings(&self) -> Settings {
        let is_own = |key: &str| !is_workload_key(key) && !key.starts_with(PLACEMENT) && !key.starts_with(HOST);
        self.set.iter().filter(|(key, _)| is_own(key)).cloned().collect()
    }

    pub(super) fn settings_under(&self, prefix: &str) -> Settings {
        self.set.iter().filter(|(key, _)| key.starts_with(prefix)).cloned().collect()
    }

    fn watched(&self, target: &Target) -> Result<Option<Watched>, Problem> {
        let watched = match (self.pid, &self.cgroup) {
            (None, None) => return Ok(None),
            (Some(pid), None) => Watched::Process(pid.cast_signed()),
            (None, Some(path)) => Watched::Cgroup(path.clone()),
            (Some(_), Some(_)) => return Err(BadInput("give --pid or --cgroup, not both".to_owned()).into()),
        };
        // A command may make its cgroup only once it runs.
        if !matches!((target, &watched), (Target::Command(_), Watched::Cgroup(_))) {
            self.server_host()?.find(&watched)?;
        }
        Ok(Some(watched))
    }
}
