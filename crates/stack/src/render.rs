//! Renders all of a stack's templates, for each copy of each process of each part.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use minijinja::Value;

use crate::installed::ProgramPaths;
use crate::launch::{Launch, ProcessPlacement};
use crate::part::{PartRole, StackPart};
use crate::ports::Ports;
use crate::profile::ProcessSpec;
use crate::scratch::Folders;
use crate::setting::{TemplateText, cpus_within};
use crate::template::{self, Variables};
use crate::{ResolvedStack, slots, variables};

/// Each copy is a process and each port a socket, so a larger number is surely a typo.
const MAX_COPIES: usize = 256;

#[derive(Default)]
pub struct Rendered {
    /// The address of each replica.
    pub addresses: Vec<SocketAddr>,
    /// The configs, by path relative to the top folder. `files` holds the stack's other files likewise.
    pub configs: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
    /// The processes, in start order.
    pub launches: Vec<Launch>,
    pub found: ProgramPaths,
}

impl Rendered {
    /// Whether a config, an argument or the environment holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        let words = self.launches.iter().flat_map(|launch| launch.run.arguments.iter().chain(launch.run.env.values()));
        self.configs.values().chain(words).any(|written| written.contains(text))
    }

    /// Whether both give their programs the same configs, arguments and environment.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        self.configs == other.configs
            && self.launches.iter().map(|it| &it.run).eq(other.launches.iter().map(|it| &it.run))
    }
}

/// What pins the workers.
#[derive(Clone, Copy, PartialEq)]
pub enum Pinner {
    Corewise,
    /// The server's own directives, where its templates have them.
    Server,
}

pub fn count(text: &TemplateText, variables: &Variables) -> Result<usize, BadInput> {
    let filled = template::word(&text.0, variables)?;
    match filled.parse() {
        Ok(count) if count <= MAX_COPIES => Ok(count),
        _ => refuse!("a count must be from 0 to {MAX_COPIES}, not '{filled}' (in '{}')", text.0),
    }
}

/// A part, with all that its templates need.
struct RenderScope<'a> {
    part: &'a StackPart,
    address: SocketAddr,
    scratch: &'a Path,
    variables: Variables,
    pinner: Pinner,
}

impl ResolvedStack {
    /// `folders` has an entry for each part.
    pub(crate) fn render(&self, folders: &[Folders], ports: &mut Ports, pinner: Pinner) -> Result<Rendered, BadInput> {
        let (host, mut shared_ports, mut rendered) = (self.host_variables(), Variables::new(), Rendered::default());
        let top = folders.first().map_or(Path::new(""), |folders| &folders.scratch);
        for (part, folders) in self.parts.iter().zip(folders) {
            let public = (part.role != PartRole::Shared).then(|| part.ip());
            let address = SocketAddr::new(part.ip(), ports.take(public)?);
            rendered.addresses.extend(public.map(|_| address));
            let mut variables = self.resolved_variables(part, &host)?;
            variables.extend(self.location_variables(part, address, folders, top));
            variables.insert("ports".to_owned(), self.other_ports(ports, &mut shared_ports, &variables)?);
            let scope = RenderScope { part, address, scratch: &folders.scratch, variables, pinner };
            self.render_part(&scope, &mut rendered)?;
        }
        rendered.found = template::finder(&host).found();
        rendered.launches.sort_by_key(|launch| launch.place.start_order);
        Ok(rendered)
    }

    fn render_part(&self, scope: &RenderScope, rendered: &mut Rendered) -> Result<(), BadInput> {
        let (stack, role) = (self.stack(), scope.part.role);
        let processes = stack.profile.processes.iter().enumerate();
        let processes: Vec<_> = processes
            .filter(|(_, process)| role.runs(&process.tier, &stack.profile) && self.assignment.runs(process))
            .collect();
        if processes.is_empty() {
            return Ok(());
        }
        rendered.files.extend(stack.files.iter().map(|(name, text)| (role.file(name), text.clone())));
        for (file, name) in &stack.configs {
            if !stack.profile.processes.iter().any(|process| process.config.as_ref() == Some(file)) {
                rendered.configs.insert(role.file(file), template::config(name, &stack.templates, &scope.variables)?);
            }
        }
        processes.into_iter().try_for_each(|(step, process)| self.render_process(step, process, scope, rendered))
    }

    fn render_process(
        &self,
        step: usize,
        process: &ProcessSpec,
        scope: &RenderScope,
        rendered: &mut Rendered,
    ) -> Result<(), BadInput> {
        let stack = self.stack();
        let copies = process.count.as_ref().map_or(Ok(1), |text| count(text, &scope.variables))?;
        for index in 0..copies {
            let mut variables = scope.variables.clone();
            variables.insert("index".to_owned(), index.into());
            let place = self.place_of(process, (step, index), scope.part, &variables)?;
            if scope.pinner == Pinner::Server {
                let own = slots::assign(&vec![None; copies], &place.slots).get(index).copied().unwrap_or_default();
                variables.insert(template::SLOTS.to_owned(), own.iter().map(ToString::to_string).collect());
            }
            let mut config = None;
            if let Some((file, name)) = process.config.as_ref().and_then(|file| stack.configs.get_key_value(file)) {
                let file = if copies > 1 { format!("{index}-{file}") } else { file.clone() };
                variables.insert("config".to_owned(), variables::path(&scope.scratch.join(&file)));
                let text = template::config(name, &stack.templates, &variables)?;
                rendered.configs.insert(config.insert(scope.part.role.file(&file)).clone(), text);
            }
            let launch = Launch::new(process, &variables, place, scope.address, self.assignment.ip_of(&process.tier))?;
            rendered.launches.push(Launch { config, ..launch });
        }
        Ok(())
    }

    fn place_of(
        &self,
        process: &ProcessSpec,
        start_order: (usize, usize),
        part: &StackPart,
        variables: &Variables,
    ) -> Result<ProcessPlacement, BadInput> {
        let own = &part.place.cpus;
        let listed = |text: &TemplateText| {
            cpus_within("a process's cpus", &template::word(&text.0, variables)?, &self.plan.server)
        };
        let requested = process.cpus.as_ref().map_or_else(|| Ok(own.clone()), listed)?;
        let cpus = requested.common(own);
        if cpus.is_empty() {
            return refuse!(
                "the {} tier is to run on CPU {requested}, but replica {} has CPU {own}; give the tier a CPU of each \
                 replica, or have fewer replicas",
                process.tier,
                part.role.index()
            );
        }
        let is_unpinned = process.once || self.stack().profile.shared.contains(&process.tier);
        let slots = if is_unpinned { Vec::new() } else { part.slots_within(&cpus) };
        Ok(ProcessPlacement { role: part.role, start_order, cpus, slots, nodes: part.place.nodes.clone() })
    }

    /// The template variable `ports`. `shared` accumulates the ports that are the same in every part.
    fn other_ports(&self, ports: &mut Ports, shared: &mut Variables, variables: &Variables) -> Result<Value, BadInput> {
        let profile = &self.stack().profile;
        for (tier, host) in &self.assignment.tier_hosts {
            let Some(reserved) = &host.ports else { continue };
            let one = reserved.ports.first().filter(|_| !profile.port_lists.contains_key(tier));
            shared.insert(tier.clone(), one.map_or_else(|| reserved.ports.clone().into(), |&port| port.into()));
        }
        let mut named = shared.clone();
        for name in profile.ports.iter().filter(|name| !shared.contains_key(*name)) {
            named.insert(name.clone(), ports.take(None)?.into());
        }
        for (name, length) in profile.port_lists.iter().filter(|(name, _)| !shared.contains_key(*name)) {
            let list = (0..count(length, variables)?).map(|_| ports.take(None)).collect::<Result<Vec<_>, _>>()?;
            named.insert(name.clone(), list.into());
        }
        shared.extend(named.clone().into_iter().filter(|(name, _)| profile.shared.contains(name)));
        Ok(named.into())
    }
}
