//! The role of each core in a placement plan, and a diagram of those roles.

use corewise_model::placement::{Core, PlacementPlan};
use serde::Serialize;

use super::chart::Section;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoreRole {
    Server,
    /// One of several replicas, by its index.
    Replica(usize),
    Shared,
    Generator,
    Interrupts,
    Idle,
}

impl CoreRole {
    pub fn of(core: &Core, plan: &PlacementPlan) -> Self {
        let runs_generator = core.cpus.iter().any(|cpu| plan.loops.contains(cpu));
        let mut queues = plan.replicas.iter().flat_map(|replica| &replica.nics).flat_map(|nic| &nic.queue_cpus);
        match plan.replicas.iter().position(|replica| core.holds_any(&replica.cpus)) {
            _ if core.holds_any(&plan.shared) => Self::Shared,
            Some(index) if plan.replicas.len() > 1 => Self::Replica(index),
            Some(_) => Self::Server,
            None if runs_generator => Self::Generator,
            None if queues.any(|cpu| core.cpus.contains(cpu)) => Self::Interrupts,
            None => Self::Idle,
        }
    }

    pub fn mark(self) -> char {
        match self {
            Self::Server => 'S',
            Self::Replica(index) => char::from(b'0' + (index % 10) as u8),
            Self::Shared => '*',
            Self::Generator => 'g',
            Self::Interrupts => 'i',
            Self::Idle => '.',
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Replica(_) => "replica",
            Self::Shared => "server and generator",
            Self::Generator => "generator",
            Self::Interrupts => "NIC interrupts",
            Self::Idle => "unused",
        }
    }

    /// The roles that occur in these plans. `Replica(0)` stands for all replicas.
    pub fn used<'a>(plans: impl Iterator<Item = &'a PlacementPlan>) -> Vec<Self> {
        let roles = plans.flat_map(|plan| plan.cores.iter().map(|core| Self::of(core, plan)));
        let roles = roles.map(|role| if let Self::Replica(_) = role { Self::Replica(0) } else { role });
        std::collections::BTreeSet::from_iter(roles).into_iter().collect()
    }
}

/// A value for each core, grouped by package, then NUMA node, then shared cache.
type Nested<T> = Vec<Vec<Vec<Vec<T>>>>;

pub fn nested<T>(cores: &[Core], of: impl Fn(&Core) -> T) -> Nested<T> {
    let caches = |node: &[Core]| {
        let are_private = node.chunk_by(|a, b| a.cache == b.cache).count() == node.len();
        node.chunk_by(|a, b| are_private || a.cache == b.cache).map(|cache| cache.iter().map(&of).collect()).collect()
    };
    let nodes = |package: &[Core]| package.chunk_by(|a, b| a.node == b.node).map(caches).collect();
    cores.chunk_by(|a, b| a.package == b.package).map(nodes).collect()
}

#[derive(Serialize)]
struct PlacementChart<'a> {
    rows: Vec<(&'a str, Nested<CoreCell>)>,
    legend: Vec<CoreCell>,
}

#[derive(Serialize)]
struct CoreCell {
    mark: char,
    class: &'static str,
    label: String,
}

fn cell(role: CoreRole, label: String) -> CoreCell {
    let class = match role {
        CoreRole::Server => "replica0",
        CoreRole::Replica(index) => ["replica0", "replica1", "replica2"][index % 3],
        CoreRole::Shared => "both",
        CoreRole::Generator => "generator",
        CoreRole::Interrupts => "interrupts",
        CoreRole::Idle => "idle",
    };
    CoreCell { mark: role.mark(), class, label }
}

/// A diagram with a row of cores for each named plan.
pub fn section(plans: &[(String, &PlacementPlan)]) -> Section {
    let core_cell = |core: &Core, plan| {
        let role = CoreRole::of(core, plan);
        let number = if let CoreRole::Replica(index) = role { format!(" {index}") } else { String::new() };
        let node = core.node.map_or(String::new(), |node| format!(", node {node}"));
        cell(role, format!("CPU {}, package {}{node}: {}{number}", core.cpus, core.package, role.name()))
    };
    let rows = plans.iter().map(|(name, plan)| (name.as_str(), nested(&plan.cores, |core| core_cell(core, plan))));
    let roles = CoreRole::used(plans.iter().map(|(_, plan)| *plan));
    let legend = roles.into_iter().map(|role| cell(role, role.name().to_owned())).collect();
    let note =
        "Each square is a core. A frame is a package, a shaded patch a NUMA node, and cores that touch share a cache.";
    Section::new("Placement", note, Vec::new())
        .with_figure("placement.html", &PlacementChart { rows: rows.collect(), legend })
}

#[cfg(test)]
mod tests {
    use corewise_model::placement::ReplicaPlacement;
    use minijinja::value::Serde;

    use super::*;

    #[test]
    fn each_core_is_marked_with_its_role_and_names_are_escaped() {
        let cpus = |cpu: usize| [cpu].into_iter().collect();
        let plan = PlacementPlan {
            replicas: [0, 2].map(|cpu| ReplicaPlacement { cpus: cpus(cpu), ..ReplicaPlacement::default() }).to_vec(),
            loops: vec![3],
            cores: (0..4)
                .map(|cpu| Core { package: cpu as i32 / 2, node: None, cache: None, cpus: cpus(cpu) })
                .collect(),
            ..PlacementPlan::default()
        };
        let mut templates = minijinja::Environment::new();
        templates.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
        templates.add_template("placement.html", include_str!("../../templates/placement.html")).unwrap();
        let figures = section(&[("<i>".to_owned(), &plan)]).figures;
        let page = templates.get_template("placement.html").unwrap().render(Serde(&figures[0])).unwrap();
        let packages = page.split("<ul").next().unwrap().split("class=\"package\"").skip(1);
        let marks =
            |package: &str| package.split("</b>").filter_map(|cell| cell.chars().last()).take(2).collect::<String>();
        assert_eq!(packages.map(marks).collect::<Vec<_>>(), ["0.", "1g"]);
        assert!(page.contains("&lt;i&gt;") && page.contains("title=\"CPU 2, package 1: replica 1\""), "{page}");
    }
}
