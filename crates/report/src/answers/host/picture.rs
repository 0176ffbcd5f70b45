//! What each core of a plan does, and the picture of that for the page.

use corewise_model::placement::{Core, Plan};
use serde::Serialize;

use crate::html::chart::Section;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Server,
    /// Counted from 0, where there are several.
    Replica(usize),
    Shared,
    Generator,
    Interrupts,
    Idle,
}

impl Role {
    pub fn of(core: &Core, plan: &Plan) -> Self {
        let generates = core.cpus.iter().any(|cpu| plan.loops.contains(cpu));
        let mut queues = plan.replicas.iter().flat_map(|replica| &replica.nics).flat_map(|feed| &feed.queue_cpus);
        match plan.replicas.iter().position(|replica| core.holds_any(&replica.cpus)) {
            _ if core.holds_any(&plan.shared) => Self::Shared,
            Some(index) if plan.replicas.len() > 1 => Self::Replica(index),
            Some(_) => Self::Server,
            None if generates => Self::Generator,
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

    /// The roles in these plans, with one replica standing for all.
    pub fn used<'a>(plans: impl Iterator<Item = &'a Plan>) -> Vec<Self> {
        let roles = plans.flat_map(|plan| plan.cores.iter().map(|core| Self::of(core, plan)));
        let roles = roles.map(|role| if let Self::Replica(_) = role { Self::Replica(0) } else { role });
        std::collections::BTreeSet::from_iter(roles).into_iter().collect()
    }
}

/// Something of each core, by package, then node, then shared cache.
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
struct Picture<'a> {
    rows: Vec<(&'a str, Nested<Cell>)>,
    legend: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    mark: char,
    class: String,
    words: String,
}

fn cell(role: Role, words: String) -> Cell {
    let class = match role {
        Role::Server => "replica0".to_owned(),
        Role::Replica(index) => format!("replica{}", index % 3),
        Role::Shared => "both".to_owned(),
        Role::Generator => "generator".to_owned(),
        Role::Interrupts => "interrupts".to_owned(),
        Role::Idle => "idle".to_owned(),
    };
    Cell { mark: role.mark(), class, words }
}

/// A row of cores for each plan, after its name.
pub fn placement(plans: &[(String, &Plan)]) -> Section {
    let drawn = |core: &Core, plan| {
        let role = Role::of(core, plan);
        let number = if let Role::Replica(index) = role { format!(" {index}") } else { String::new() };
        let node = core.node.map_or(String::new(), |node| format!(", node {node}"));
        cell(role, format!("CPU {}, package {}{node}: {}{number}", core.cpus, core.package, role.name()))
    };
    let rows = plans.iter().map(|(name, plan)| (name.as_str(), nested(&plan.cores, |core| drawn(core, plan))));
    let roles = Role::used(plans.iter().map(|(_, plan)| *plan));
    let legend = roles.into_iter().map(|role| cell(role, role.name().to_owned())).collect();
    let note =
        "Each square is a core. A frame is a package, a shaded patch a NUMA node, and cores that touch share a cache.";
    Section::new("Placement", note, Vec::new()).with_figure("placement.html", &Picture { rows: rows.collect(), legend })
}

#[cfg(test)]
mod tests {
    use corewise_model::placement::Replica;
    use minijinja::value::Serde;

    use super::*;

    #[test]
    fn each_core_is_marked_with_its_role_and_names_stay_text() {
        let cpus = |cpu: usize| [cpu].into_iter().collect();
        let plan = Plan {
            replicas: [0, 2].map(|cpu| Replica { cpus: cpus(cpu), ..Replica::default() }).to_vec(),
            loops: vec![3],
            cores: (0..4)
                .map(|cpu| Core { package: cpu as i32 / 2, node: None, cache: None, cpus: cpus(cpu) })
                .collect(),
            ..Plan::default()
        };
        let mut templates = minijinja::Environment::new();
        templates.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
        templates.add_template("placement.html", include_str!("../../../templates/placement.html")).unwrap();
        let figures = placement(&[("<i>".to_owned(), &plan)]).figures;
        let page = templates.get_template("placement.html").unwrap().render(Serde(&figures[0])).unwrap();
        let packages = page.split("<ul").next().unwrap().split("class=\"package\"").skip(1);
        let marks =
            |package: &str| package.split("</b>").filter_map(|cell| cell.chars().last()).take(2).collect::<String>();
        assert_eq!(packages.map(marks).collect::<Vec<_>>(), ["0.", "1g"]);
        assert!(page.contains("&lt;i&gt;") && page.contains("title=\"CPU 2, package 1: replica 1\""), "{page}");
    }
}
