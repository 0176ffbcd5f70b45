//! Fills in all the templates of a description, for each copy of each process.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use corewise_host::Topology;
use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use minijinja::Value;

use crate::launch::Launch;
use crate::scratch::Folders;
use crate::setting::Text;
use crate::template::{self, Variables};
use crate::{Description, certificate};

/// Each copy is a process and each port a socket, so more than this is a slip of the finger.
const MOST_COPIES: usize = 256;

pub struct Rendered {
    pub port: u16,
    pub configs: BTreeMap<String, String>,
    pub launches: Vec<Launch>,
}

/// Where ports come from.
pub enum Ports {
    /// Stand-ins, for checking templates.
    Imagined,
    /// Free ones on loopback. All are held until this is dropped, so that they differ.
    Free(Vec<TcpListener>),
}

impl Ports {
    fn take(&mut self) -> Result<u16, BadInput> {
        let Self::Free(held) = self else { return Ok(1) };
        let port =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| held.push_mut(listener).local_addr());
        Ok(port.map_err(|error| BadInput(format!("no port is free: {error}")))?.port())
    }
}

/// The variables that are known before the settings are, and so may be used in their defaults.
pub fn facts(cpus: &CpuList) -> Variables {
    let descriptors = corewise_sys::descriptors::hard_limit().min(i32::MAX as u64);
    let online = Topology::of_this_host().map_or(cpus.len(), |topology| topology.online().len());
    named([
        ("cores", cpus.len().into()),
        ("cpu_list", cpus.to_string().into()),
        ("descriptors", descriptors.into()),
        ("online_cpus", online.into()),
    ])
}

fn named<const N: usize>(values: [(&str, Value); N]) -> Variables {
    values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn path(path: &Path) -> Value {
    path.to_string_lossy().into()
}

fn count(text: &Text, variables: &Variables) -> Result<usize, BadInput> {
    let filled = template::word(&text.0, variables)?;
    match filled.parse() {
        Ok(count) if count <= MOST_COPIES => Ok(count),
        _ => refuse!("a count must be from 0 to {MOST_COPIES}, not '{filled}' (in '{}')", text.0),
    }
}

impl Description {
    pub(crate) fn render(&self, folders: &Folders, ports: &mut Ports) -> Result<Rendered, BadInput> {
        let (stack, port) = (self.stack(), ports.take()?);
        let mut variables = self.variables(folders, port)?;
        variables.insert("ports".to_owned(), self.other_ports(ports, &variables)?);
        let mut rendered = Rendered { port, configs: BTreeMap::new(), launches: Vec::new() };
        for (file, name) in &stack.configs {
            if !stack.profile.processes.iter().any(|process| process.config.as_ref() == Some(file)) {
                rendered.configs.insert(file.clone(), template::config(name, &stack.templates, &variables)?);
            }
        }
        for process in &stack.profile.processes {
            let copies = process.count.as_ref().map_or(Ok(1), |text| count(text, &variables))?;
            for index in 0..copies {
                let mut variables = variables.clone();
                variables.insert("index".to_owned(), index.into());
                if let Some((file, name)) = process.config.as_ref().and_then(|file| stack.configs.get_key_value(file)) {
                    let file = if copies > 1 { format!("{index}-{file}") } else { file.clone() };
                    variables.insert("config".to_owned(), path(&folders.scratch.join(&file)));
                    rendered.configs.insert(file, template::config(name, &stack.templates, &variables)?);
                }
                rendered.launches.push(Launch::new(process, &variables, self.cpus())?);
            }
        }
        Ok(rendered)
    }

    fn other_ports(&self, ports: &mut Ports, variables: &Variables) -> Result<Value, BadInput> {
        let (profile, mut named) = (&self.stack().profile, Variables::new());
        for name in &profile.ports {
            named.insert(name.clone(), ports.take()?.into());
        }
        for (name, length) in &profile.port_lists {
            let list = (0..count(length, variables)?).map(|_| ports.take()).collect::<Result<Vec<_>, _>>()?;
            named.insert(name.clone(), list.into());
        }
        Ok(named.into())
    }

    fn variables(&self, folders: &Folders, port: u16) -> Result<Variables, BadInput> {
        let corewise = std::env::current_exe().unwrap_or_else(|_| "corewise".into());
        let mut variables = self.settled_variables()?;
        variables.extend(named([
            ("address", format!("127.0.0.1:{port}").into()),
            ("port", port.into()),
            ("corewise", path(&corewise)),
            ("scratch", path(&folders.scratch)),
            ("writable", path(&folders.writable())),
            ("site", path(&folders.site)),
            ("user", folders.user.as_str().into()),
            ("group", folders.group.as_str().into()),
        ]));
        if self.serves_tls() {
            variables.extend(named([
                ("certificate", path(&folders.scratch.join(certificate::CERTIFICATE))),
                ("certificate_key", path(&folders.scratch.join(certificate::KEY))),
            ]));
        }
        variables.extend(folders.fresh.iter().map(|(name, folder)| (name.clone(), path(folder))));
        Ok(variables)
    }

    /// The facts and the settings.
    pub(crate) fn settled_variables(&self) -> Result<Variables, BadInput> {
        let mut variables = facts(self.cpus());
        for (name, setting) in &self.stack().profile.settings {
            let typed = self.settings().get(name).map_or("", String::as_str);
            variables.insert(name.clone(), setting.read(name, typed, self.cpus())?);
        }
        Ok(variables)
    }
}
