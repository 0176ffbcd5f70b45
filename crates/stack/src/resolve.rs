//! Resolves a stack's settings under a placement plan, and validates the result before anything starts.

use std::path::Path;

use corewise_model::cpus::CpuList;
use corewise_model::placement::PlacementPlan;
use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, unknown};

use crate::assignment::HostAssignment;
use crate::part::{LOOPBACK, PartRole, StackPart};
use crate::ports::Ports;
use crate::render::{Pinner, Rendered};
use crate::scratch::Folders;
use crate::setting::SettingType;
use crate::template::Variables;
use crate::{Preset, ResolvedStack, Stack, template};

const WORKERS: &str = "workers";

impl Stack {
    /// Resolves one replica on loopback, whose workers may run on any of `cpus`.
    pub fn resolve_on_cpus(&self, given: &Settings, preset: Preset, cpus: &CpuList) -> Result<ResolvedStack, BadInput> {
        self.resolve(given, preset, &PlacementPlan { server: cpus.clone(), ..PlacementPlan::default() })
    }

    /// Resolves the stack under `plan`. Each setting takes its value from `given`, the plan, the preset or its default,
    /// in that order. `given` holds this stack's keys only.
    pub fn resolve(&self, given: &Settings, preset: Preset, plan: &PlacementPlan) -> Result<ResolvedStack, BadInput> {
        self.resolve_for_host(given, preset, plan, HostAssignment::default())
    }

    /// Like [`Self::resolve`], for one host's part of a stack that spans several.
    pub fn resolve_for_host(
        &self,
        given: &Settings,
        preset: Preset,
        plan: &PlacementPlan,
        assignment: HostAssignment,
    ) -> Result<ResolvedStack, BadInput> {
        let declared = &self.profile.settings;
        if let Some(key) = given.keys().find(|key| !declared.contains_key(*key) && self.containers.is_none()) {
            return Err(unknown(&format!("{} setting", self.name), key, declared.keys().map(String::as_str)));
        }
        if plan.workers_per_core.is_some() && !declared.contains_key(WORKERS) {
            return refuse!("placement.workers_per_core sets {{{{workers}}}}, which '{}' does not use", self.name);
        }
        let (stack, plan, given) = (self.clone(), plan.clone(), given.clone());
        let (settings, parts, has_profiling_options, containers) = Default::default();
        let mut resolved = ResolvedStack {
            stack,
            settings,
            parts,
            plan,
            given,
            preset,
            assignment,
            has_profiling_options,
            containers,
        };
        if let Some(stack) = &self.containers {
            check_container_plan(&resolved.plan)?;
            let deployment = stack.resolve(&resolved.given).map_err(|cause| cause.within(&self.name))?;
            let (settings, parts) = (deployment.settings(), StackPart::all_of(&resolved.plan));
            return Ok(ResolvedStack { settings, parts, containers: Some(deployment.into()), ..resolved });
        }
        let host = resolved.host_variables();
        for part in StackPart::all_of(&resolved.plan) {
            let settings = resolved.resolve_settings(&part, &host)?;
            resolved.parts.push(StackPart { settings, ..part });
        }
        resolved.settings = resolved.summary_settings();
        // A dry run finds template errors and missing programs before anything starts.
        resolved.check_addresses(&resolved.dry_run()?)?;
        resolved.suggestions()?;
        Ok(resolved)
    }
}

/// All containers share the server's CPUs.
fn check_container_plan(plan: &PlacementPlan) -> Result<(), BadInput> {
    match &plan.replicas[..] {
        [_, _, ..] => refuse!("placement.replicas does not apply to containers; use --set SERVICE.replicas=N"),
        [only] if only.worker_cpus.len() > 1 => refuse!("placement.pin does not apply to containers"),
        _ => Ok(()),
    }
}

impl ResolvedStack {
    /// The same stack and placement, with other settings.
    pub(crate) fn with(&self, given: &Settings, preset: Preset) -> Result<Self, BadInput> {
        self.stack.resolve_for_host(given, preset, &self.plan, self.assignment.clone())
    }

    /// Resolves a part's settings. A default may use other settings, so one that cannot be rendered yet is retried in
    /// the next round.
    fn resolve_settings(&self, part: &StackPart, host: &Variables) -> Result<Settings, BadInput> {
        let (profile, mut given) = (&self.stack.profile, self.given.clone());
        if let Some(workers) = part.workers(&self.plan).filter(|_| part.role != PartRole::Shared) {
            given.entry(WORKERS.to_owned()).or_insert(workers.to_string());
        }
        let (preset, mut known) = (profile.presets.get(&self.preset), self.placement_variables(part, host));
        let mut settings = Settings::new();
        loop {
            let (before, mut waiting) = (settings.len(), None);
            for (name, setting) in &profile.settings {
                let fallback = preset.and_then(|preset| preset.get(name)).or(setting.default.as_ref());
                let typed = match (given.get(name), fallback) {
                    _ if settings.contains_key(name) => continue,
                    (Some(typed), _) => Ok(typed.clone()),
                    (None, Some(fallback)) => template::word(&fallback.0, &known),
                    (None, None) => {
                        return refuse!("the setting '{name}' has no default; give it with --set {name}=VALUE");
                    }
                };
                match typed {
                    Ok(typed) => {
                        let value = setting.read(name, &typed, &self.plan.server, &part.place.cpus)?;
                        settings.insert(name.clone(), template::plain(&value));
                        known.insert(name.clone(), value);
                    }
                    Err(error) => waiting = Some(error),
                }
            }
            match waiting {
                None => return Ok(settings),
                Some(error) if settings.len() == before => return Err(error),
                Some(_) => {}
            }
        }
    }

    /// The first replica's settings, but with the CPU lists of the whole server, as the user would give them.
    fn summary_settings(&self) -> Settings {
        let lists = self.parts.iter().take(1).flat_map(|whole| whole.settings.clone());
        let first = self.replicas().take(1).flat_map(|first| first.settings.clone());
        first.chain(lists.filter(|(name, _)| self.kind_of(name) == Some(SettingType::Cpus))).collect()
    }

    /// Renders every template with placeholder folders and ports, without touching the disk.
    pub(crate) fn dry_run(&self) -> Result<Rendered, BadInput> {
        let is_missing = |(_, path): &(_, &str)| !path.is_empty() && !Path::new(path).is_dir();
        if let Some((name, path)) = self.folders().find(is_missing).filter(|_| self.assignment.environment.is_none()) {
            return refuse!("{name} must be a folder that exists, not '{path}'");
        }
        let unprepared = |part: &StackPart| {
            Folders::unprepared(part.role.folder(Path::new("/scratch")), Path::new("/site"), self.folders(), None)
        };
        self.render(&self.parts.iter().map(unprepared).collect::<Vec<_>>(), &mut Ports::stable(), Pinner::Corewise)
    }

    /// Rejects a stack that ignores its planned address, which shows as rendering the same as on loopback.
    fn check_addresses(&self, rendered: &Rendered) -> Result<(), BadInput> {
        let Some(ip) = self.parts.iter().map(StackPart::ip).find(|&ip| ip != LOOPBACK) else { return Ok(()) };
        let mut on_loopback = self.clone();
        on_loopback.parts.iter_mut().for_each(|part| (part.place.nics, part.place.address) = (Vec::new(), None));
        // A server that listens on all addresses is reachable from other hosts, but not tied to a NIC.
        let names_nics = self.parts.iter().any(|part| !part.place.nics.is_empty());
        let is_wrong = names_nics || ["127.0.0.1", "localhost"].iter().any(|word| rendered.mentions(word));
        if is_wrong && on_loopback.dry_run()?.is_equivalent_to(rendered) {
            return refuse!(
                "{} needs the server to listen on {ip}, but '{}' cannot be told to; write {{{{address}}}} \
                 or {{{{ip}}}} where it takes its address",
                if names_nics { "placement.nics" } else { "load from another host" },
                self.stack.name
            );
        }
        Ok(())
    }
}
