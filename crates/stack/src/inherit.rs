//! Merges a profile into the one that it extends.

use crate::choices::parts;
use crate::profile::{ProcessSpec, StackProfile};

impl StackProfile {
    /// Merges `later` into this profile. Where both set something, `later` wins.
    pub fn overlay(&mut self, later: Self) {
        (self.format_version, self.description) = (later.format_version, later.description);
        self.dynamic = later.dynamic.or(self.dynamic);
        self.ports.retain(|name| !later.ports.contains(name));
        self.port_lists.retain(|name, _| !later.ports.contains(name));
        self.ports.extend(later.ports);
        self.port_lists.extend(later.port_lists);
        self.shared.extend(later.shared);
        self.movable.extend(later.movable);
        let inherited = self.processes.len();
        for process in later.processes {
            let is_same = |earlier: &&mut ProcessSpec| earlier.tier == process.tier && !earlier.once && !process.once;
            match self.processes[..inherited].iter_mut().find(is_same) {
                Some(earlier) => *earlier = process.over(std::mem::take(earlier)),
                None => self.processes.push(process),
            }
        }
        // The inherited presets of a redeclared setting may not be valid for it.
        self.presets.values_mut().for_each(|values| values.retain(|name, _| !later.settings.contains_key(name)));
        // Nor may its inherited `vary` values.
        self.vary.retain(|entry| !later.settings.contains_key(parts(entry).0));
        for entry in later.vary {
            match self.vary.iter_mut().find(|earlier| parts(earlier).0 == parts(&entry).0) {
                Some(earlier) => *earlier = entry,
                None => self.vary.push(entry),
            }
        }
        self.settings.extend(later.settings);
        later.presets.into_iter().for_each(|(preset, values)| self.presets.entry(preset).or_default().extend(values));
    }
}

impl ProcessSpec {
    fn over(self, earlier: Self) -> Self {
        fn either<T: Default + PartialEq>(later: T, earlier: T) -> T {
            if later == T::default() { earlier } else { later }
        }
        Self {
            tier: self.tier,
            role: self.role.or(earlier.role),
            sized_by: either(self.sized_by, earlier.sized_by),
            once: self.once,
            simulated: self.simulated || (earlier.simulated && self.program.is_empty()),
            program: either(self.program, earlier.program),
            package: either(self.package, earlier.package),
            arguments: either(self.arguments, earlier.arguments),
            env: earlier.env.into_iter().chain(self.env).collect(),
            version_arguments: either(self.version_arguments, earlier.version_arguments),
            ready: either(self.ready, earlier.ready),
            stop_command: either(self.stop_command, earlier.stop_command),
            sql_client: either(self.sql_client, earlier.sql_client),
            children: either(self.children, earlier.children),
            backlog: either(self.backlog, earlier.backlog),
            count: either(self.count, earlier.count),
            config: either(self.config, earlier.config),
            cpus: either(self.cpus, earlier.cpus),
        }
    }
}
