//! From a study to what the lab needs, in one step that refuses all bad input before anything starts.

use std::collections::BTreeMap;

use corewise_host::{Plan, Topology};
use corewise_lab::{Server, Setup, Watched};
use corewise_model::answer::{Problem, ProblemCode};
use corewise_model::run::Facts;
use corewise_model::settings::Settings;
use corewise_model::slo::{Clause, Limit, PER_MEGABYTE, Test};
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::{Count, Span};
use corewise_model::{FORMAT_VERSION, refuse};
use corewise_stack::{Command, Stack};
use corewise_sys::descriptors;
use url::{Position, Url};

use super::Study;
use super::connections::{is_local, parse_url, tls_name};
use super::secrets::Masker;
use super::workload::Chosen;
use super::workload_keys::is_workload_key;

pub struct Checked {
    /// To be masked in whatever the server writes.
    pub credentials: Vec<String>,
    pub setup: Setup,
    pub facts: Facts,
    /// What the run folder keeps of the workload: file names to their text.
    pub workload_files: BTreeMap<String, String>,
}

pub(super) enum Target {
    Url(Url),
    Command(Stack),
    /// It serves the site that corewise generates.
    Stack(Stack),
}

impl Study {
    pub fn check(&self, question: &str) -> Result<Checked, Problem> {
        self.refuse_masks()?;
        let path = self.path.as_ref().map(ToString::to_string);
        if self.url.iter().chain(&path).any(|text| text.rsplit('@').next().is_some_and(|rest| rest.contains("{{env.")))
        {
            return Err(BadInput(
                "{{env.NAME}} is not filled in within a URL or path; let the shell do that".to_owned(),
            )
            .into());
        }
        let target = self.target()?;
        let Chosen { mut workload, name: workload_name, files: workload_files, .. } = self.workload(&target)?;
        let named = workload_name.map(|name| name + ": ").unwrap_or_default();
        let classes: Vec<_> = workload.classes().into_iter().map(|class| class.name).collect();
        for class in self.slo.iter().flat_map(|goal| &goal.clauses).filter_map(|clause| clause.class.as_ref()) {
            if !classes.contains(class) {
                return Err(unknown("request class", class, classes.iter().map(String::as_str)).within("--slo").into());
            }
        }
        workload.timeout = self.timeout.unwrap_or(workload.timeout.max(self.least_timeout()));
        let watched = self.watched(&target)?;
        let topology = Topology::of_this_host()
            .map_err(|error| ProblemCode::Internal.because(format!("cannot read this host's CPUs: {error}")))?;

        let (options, masker) = (self.options()?, Masker::new()?);
        let (server, plan, name, settings) = match &target {
            Target::Url(url) => {
                let (tls_name, replicas) = (tls_name(url, &options)?, self.replicas(url)?);
                let is_local = replicas.iter().flatten().any(|address| is_local(address.ip()));
                let plan = self.plan(
                    &topology,
                    if is_local { corewise_host::Server::Local } else { corewise_host::Server::Remote },
                )?;
                let authority = url[Position::BeforeHost..Position::AfterPort].to_owned();
                (Server::Url { replicas, authority, tls_name }, plan, url.as_str(), Settings::new())
            }
            Target::Command(stack) | Target::Stack(stack) => {
                let plan = self.plan(&topology, corewise_host::Server::Started)?;
                let mut given = self.settings();
                if self.http2 && stack.settings().any(|(name, _)| name == "http2") {
                    given.entry("http2".to_owned()).or_insert("true".to_owned());
                }
                let description = stack.describe(&given, self.preset.unwrap_or_default(), &plan.server)?;
                let masked = |(key, value): (&String, &String)| (key.clone(), masker.mask_named(key, value));
                let settings = description.settings().iter().map(masked).collect();
                (Server::Stack(Box::new(description)), plan, stack.name(), settings)
            }
        };
        let facts = Facts {
            format_version: FORMAT_VERSION,
            question: question.to_owned(),
            started: jiff::Timestamp::now(),
            directory: std::env::current_dir().ok().filter(|path| path.to_str().is_some()),
            target: if name == BUILTIN { "the built-in server".to_owned() } else { masker.mask(name) },
            workload: masker.mask(&format!("{named}{workload}{}", if self.http2 { ", over HTTP/2" } else { "" })),
            settings,
            programs: [("corewise".to_owned(), env!("CARGO_PKG_VERSION").to_owned())].into(),
            hosts: vec![corewise_host::facts(&topology, &plan)],
        };
        Ok(Checked {
            setup: Setup { server, watched, workload, plan, options },
            facts,
            workload_files,
            credentials: self.credentials()?,
        })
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

    fn settings(&self) -> Settings {
        self.set.iter().filter(|(key, _)| !is_workload_key(key)).cloned().collect()
    }

    fn target(&self) -> Result<Target, BadInput> {
        let for_command = [
            ("--env", !self.env.is_empty()),
            ("--ready", self.ready.is_some()),
            ("--stop-command", self.stop_command.is_some()),
        ];
        let for_started = [("--set", !self.settings().is_empty()), ("--cores", self.cores.is_some())];
        let for_stack = [("--preset", self.preset.is_some())];
        let forbid = |flags: &[(&str, bool)], reason| match flags.iter().find(|(_, given)| *given) {
            Some((flag, _)) => refuse!("{flag} {reason}"),
            None => Ok(()),
        };
        if self.url.is_none() {
            let for_url = [("--connect-to", !self.connect_to.is_empty()), ("--cacert", self.cacert.is_some())];
            forbid(&for_url, "goes with a URL")?;
        }
        if self.command.is_none() {
            forbid(&for_command, "goes with --command")?;
        }
        match (&self.url, &self.stack, &self.command) {
            (Some(url), None, None) => {
                let reason = "changes the deployment, which corewise cannot do to a URL; use --stack or --command";
                forbid(&[&for_started[..], &for_stack].concat(), reason)?;
                parse_url(url).map(Target::Url)
            }
            (None, None, Some(line)) => {
                forbid(&for_stack, "goes with --stack")?;
                let (env, ready) = (self.env.iter().cloned().collect(), self.ready.as_ref().map(ToString::to_string));
                let command = Command { line: line.clone(), env, ready, stop: self.stop_command.clone() };
                Stack::of_command(&command, &self.settings()).map(Target::Command)
            }
            (None, stack, None) => Stack::find(stack.as_deref().unwrap_or(BUILTIN)).map(Target::Stack),
            _ => refuse!("give one target only: a URL, --stack or --command"),
        }
    }

    fn watched(&self, target: &Target) -> Result<Option<Watched>, BadInput> {
        let watched = match (self.pid, &self.cgroup) {
            (None, None) => return Ok(None),
            (Some(pid), None) => Watched::Process(pid.cast_signed()),
            (None, Some(path)) => Watched::Cgroup(path.clone()),
            (Some(_), Some(_)) => return refuse!("give --pid or --cgroup, not both"),
        };
        // A command may make its cgroup only once it runs.
        if !matches!((target, &watched), (Target::Command(_), Watched::Cgroup(_))) {
            watched.watch()?;
        }
        Ok(Some(watched))
    }

    fn plan(&self, topology: &Topology, server: corewise_host::Server) -> Result<Plan, BadInput> {
        let number = |count: Option<Count>| count.map(|Count(count)| count as usize);
        let (server_cpus, generator_cpus) = (self.server_cpus.clone(), self.generator_cpus.clone());
        let (cores, threads) = (number(self.cores), number(self.threads));
        let plan =
            Plan::new(topology, &corewise_host::Request { server, cores, server_cpus, generator_cpus, threads })?;
        let limit = descriptors::hard_limit();
        match number(self.connections) {
            Some(wanted) if wanted > corewise_load::most_connections(limit, plan.loops.len()) => refuse!(
                "{wanted} connections need more file descriptors than the hard limit of {limit}; raise it (ulimit -Hn)"
            ),
            _ => Ok(plan),
        }
    }
}

const BUILTIN: &str = "builtin";
