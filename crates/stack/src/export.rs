//! Renders a stack to run without corewise, with fixed ports and all its paths in one folder.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::ResolvedStack;
use crate::account::{Account, is_open_to_all};
use crate::certificate::{CERTIFICATE, KEY};
use crate::launch::{Invocation, Launch};
use crate::part::{PartRole, StackPart};
use crate::ports::Ports;
use crate::render::Pinner;
use crate::scratch::Folders;

/// An exported stack, in memory. Nothing has been written to disk yet.
#[derive(Default)]
pub struct ExportedStack {
    /// The address of each replica.
    pub addresses: Vec<SocketAddr>,
    /// The text of each file, by its path within the folder.
    pub files: BTreeMap<String, String>,
    /// The processes, in start order.
    pub services: Vec<Service>,
    /// The document root, if the stack uses one.
    pub site: Option<PathBuf>,
    /// The folders that the stack expects, and those of them that its workers write to.
    pub folders: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The workers' user, if the stack is started by root and changes user.
    pub account: Option<Account>,
    /// The paths at which the stack expects a certificate and its key.
    pub certificate: Option<[PathBuf; 2]>,
}

/// One process of an exported stack.
pub struct Service {
    pub tier: String,
    /// Which of several replicas it belongs to.
    pub replica: Option<usize>,
    /// Whether it is a setup step that runs to completion.
    pub once: bool,
    pub run: Invocation,
    pub cpus: CpuList,
    pub nodes: Vec<usize>,
    /// The CPU sets that its workers are pinned to. Empty if they are not pinned.
    pub worker_cpus: Vec<CpuList>,
    /// Whether its own config or arguments pin the workers.
    pub pins_itself: bool,
}

impl ResolvedStack {
    /// `hide` maps the name and value of each setting to the value to write into configs, so that secrets can be
    /// masked.
    pub fn export(&self, folder: &Path, hide: impl Fn(&str, &str) -> String) -> Result<ExportedStack, BadInput> {
        if self.folders().next().is_some() && folder.to_string_lossy().contains(char::is_whitespace) {
            return refuse!("its path has a space, at which a database's set-up script may split it");
        }
        let mut hidden = self.clone();
        let settings = hidden.parts.iter_mut().flat_map(|part| &mut part.settings);
        settings.for_each(|(name, value)| *value = hide(name, value));
        Ok(ExportedStack { files: hidden.export_as_allowed(folder)?.files, ..self.export_as_allowed(folder)? })
    }

    fn export_as_allowed(&self, folder: &Path) -> Result<ExportedStack, BadInput> {
        match rustix::process::geteuid().is_root().then(Account::nobody) {
            None => self.export_for(folder, None),
            Some(nobody @ Some(_)) if is_open_to_all(folder) => self.export_for(folder, nobody),
            // As in a trial, the workers then stay root. Some servers refuse that.
            Some(nobody) => self.export_for(folder, Some(Account::root())).or_else(|_| self.export_for(folder, nobody)),
        }
    }

    fn export_for(&self, folder: &Path, account: Option<Account>) -> Result<ExportedStack, BadInput> {
        let site = folder.join("site");
        let unprepared =
            |part: &StackPart, account| Folders::unprepared(part.role.folder(folder), &site, self.folders(), account);
        let folders: Vec<_> = self.parts.iter().map(|part| unprepared(part, account.as_ref())).collect();
        let render = |pinner| self.render(&folders, &mut Ports::stable(), pinner);
        let (pinning, plain) = (render(Pinner::Server)?, render(Pinner::Corewise)?);
        let is_real =
            |(launch, _): &(&Launch, _)| !self.stack().profile.processes[launch.place.start_order.0].simulated;
        let service = |(launch, unpinned): (&Launch, &Launch)| {
            let differs = |config| pinning.configs.get(config) != plain.configs.get(config);
            Service::of(launch, launch.run != unpinned.run || launch.config.as_ref().is_some_and(differs))
        };
        let anonymous: Vec<_> = self.parts.iter().map(|part| unprepared(part, None)).collect();
        let changes_user = !self.render(&anonymous, &mut Ports::stable(), Pinner::Corewise)?.is_equivalent_to(&plain);
        let is_used = |path: &PathBuf| plain.mentions(&path.to_string_lossy());
        let writable =
            folders.iter().flat_map(|folders| folders.data_folders.values().cloned().chain([folders.writable()]));
        Ok(ExportedStack {
            services: pinning.launches.iter().zip(&plain.launches).filter(is_real).map(service).collect(),
            site: Some(site).filter(is_used),
            folders: folders.iter().map(|folders| folders.scratch.clone()).filter(is_used).collect(),
            writable: writable.filter(is_used).collect(),
            account: account.filter(|_| changes_user),
            certificate: self.serves_tls().then(|| [CERTIFICATE, KEY].map(|name| folder.join(name))),
            addresses: pinning.addresses,
            files: pinning.configs.into_iter().chain(pinning.files).collect(),
        })
    }
}

impl Service {
    fn of(Launch { tier, once, run, place, .. }: &Launch, pins_itself: bool) -> Self {
        Self {
            tier: tier.clone(),
            replica: matches!(place.role, PartRole::Replica(_)).then(|| place.role.index()),
            once: *once,
            run: run.clone(),
            cpus: place.cpus.clone(),
            nodes: place.nodes.clone(),
            worker_cpus: place.slots.clone(),
            pins_itself,
        }
    }
}
