//! The values that templates may use.

use std::net::SocketAddr;
use std::path::Path;

use corewise_model::text::BadInput;
use minijinja::Value;

use crate::assignment::HostEnvironment;
use crate::installed::ProgramFinder;
use crate::part::StackPart;
use crate::scratch::Folders;
use crate::template::{FINDER, Variables};
use crate::{ResolvedStack, certificate};

fn named<const N: usize>(values: [(&str, Value); N]) -> Variables {
    values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub fn path(path: &Path) -> Value {
    path.to_string_lossy().into()
}

impl ResolvedStack {
    /// The variables that describe the host. They are slow to read, so all parts share one reading.
    pub(crate) fn host_variables(&self) -> Variables {
        let elsewhere = self.assignment.environment.clone();
        let finder = ProgramFinder::new(elsewhere.as_ref().map(|environment| environment.found.clone()));
        let finder = (FINDER.to_owned(), Value::from_object(finder));
        let HostEnvironment { descriptors, online_cpus, corewise, .. } =
            elsewhere.unwrap_or_else(HostEnvironment::this);
        let descriptors = descriptors.min(i32::MAX as u64);
        let mut variables = named([("descriptors", descriptors.into()), ("corewise", path(&corewise))]);
        variables.extend(online_cpus.map(|count| ("online_cpus".to_owned(), count.into())).into_iter().chain([finder]));
        variables
    }

    /// The variables that are known before the settings are, and so may be used in their defaults.
    pub(crate) fn placement_variables(&self, part: &StackPart, host: &Variables) -> Variables {
        let cpus = &part.place.cpus;
        let mut variables = named([
            ("cores", cpus.len().into()),
            ("cpu_list", cpus.to_string().into()),
            ("online_cpus", self.plan.server.len().into()),
            ("replica", part.role.index().into()),
            ("replicas", self.plan.replicas.len().max(1).into()),
            ("ip", part.ip().to_string().into()),
        ]);
        variables.extend(host.clone());
        // Format 1 lets a setting have one of the last three names.
        variables.retain(|name, _| self.kind_of(name).is_none());
        variables
    }

    /// The placement's variables and the resolved settings.
    pub(crate) fn resolved_variables(&self, part: &StackPart, host: &Variables) -> Result<Variables, BadInput> {
        let mut variables = self.placement_variables(part, host);
        for (name, setting) in &self.stack().profile.settings {
            let typed = part.settings.get(name).map_or("", String::as_str);
            variables.insert(name.clone(), setting.read(name, typed, &self.plan.server, &part.place.cpus)?);
        }
        Ok(variables)
    }

    /// Where a part listens and keeps its files. All parts use the certificate in the folder `top`.
    pub(crate) fn location_variables(
        &self,
        part: &StackPart,
        address: SocketAddr,
        folders: &Folders,
        top: &Path,
    ) -> Variables {
        let mut variables = named([
            // It is one word to every server, even with the brackets of IPv6.
            ("address", Value::from_safe_string(address.to_string())),
            ("port", address.port().into()),
            ("scratch", path(&folders.scratch)),
            ("writable", path(&folders.writable())),
            ("site", path(&folders.site)),
            ("user", folders.user.as_str().into()),
            ("group", folders.group.as_str().into()),
        ]);
        // Format 1 lets a setting have this name too.
        variables.extend(self.kind_of("homes").is_none().then(|| ("homes".to_owned(), self.homes(part, folders))));
        if self.serves_tls() {
            variables.extend(named([
                ("certificate", path(&top.join(certificate::CERTIFICATE))),
                ("certificate_key", path(&top.join(certificate::KEY))),
            ]));
        }
        variables.extend(folders.data_folders.iter().map(|(name, folder)| (name.clone(), path(folder))));
        variables
    }
}
