//! The deployments to choose from: each combination of the values of some keys.

use corewise_model::deployment::Deployment;
use corewise_model::explain::Code;
use corewise_model::settings::Settings;
use corewise_model::trial::Scale;
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

/// For each knob, the index of a value.
pub type Point = Vec<usize>;

/// One search: under one workload, and with the keys of `--across` fixed.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    /// Those of `--across`.
    pub values: Settings,
    pub baseline: Deployment,
    pub scale: Scale,
    pub knobs: Vec<Knob>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Knob {
    pub key: String,
    /// At least one.
    pub values: Vec<String>,
    /// The baseline's, if that is known. It need not be among the others.
    pub baseline: Option<String>,
    /// The index of the value that the search begins with, and leaves only on evidence.
    pub favoured: Option<usize>,
    /// Whether a deployment names it even where it has the baseline's value, so that it cannot follow other keys.
    pub is_named: bool,
}

impl Knob {
    fn is_baseline(&self, value: usize) -> bool {
        self.baseline.as_ref() == Some(&self.values[value])
    }

    /// Whether it may ease this limit, by its name: a user's stack can call its settings anything.
    fn bears_on(&self, limit: Option<Code>) -> bool {
        use Code::*;
        let words: &[_] = match limit {
            Some(PoolTooSmall) => &["children", "threads", "workers", "connections", "pool"],
            Some(BacklogTooSmall) => &["backlog", "somaxconn", "sysctl"],
            Some(Interrupts | Network) => &["irq", "interrupt", "rps", "nic"],
            Some(UnevenWorkers) => &["reuseport", "workers"],
            Some(SpinLock | SleepingLock | Contention) => &["reuseport", "model", "log"],
            Some(Disk | CpuBound) => &["log", "cache"],
            _ => &[],
        };
        words.iter().any(|word| self.key.contains(word))
    }
}

impl Case {
    pub fn size(&self) -> u64 {
        self.knobs.iter().fold(1, |size, knob| size.saturating_mul(knob.values.len() as u64))
    }

    /// All points, with the last knob turning fastest.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        (0..self.size()).map(|mut number| {
            let mut digit = |knob: &Knob| {
                let (base, whole) = (knob.values.len() as u64, number);
                number /= base;
                (whole % base) as usize
            };
            let mut point: Point = self.knobs.iter().rev().map(&mut digit).collect();
            point.reverse();
            point
        })
    }

    pub fn is_baseline(&self, point: &Point) -> bool {
        self.changes(point).next().is_none()
    }

    /// Whether more than one deployment could challenge the baseline.
    pub(super) fn has_a_choice(&self) -> bool {
        self.points().filter(|point| !self.is_baseline(point)).nth(1).is_some()
    }

    /// The knobs in which a point is not the baseline, each with its value.
    pub fn changes<'a>(&'a self, point: &'a Point) -> impl Iterator<Item = (&'a Knob, &'a String)> {
        let changed = self.knobs.iter().zip(point).filter(|&(knob, &value)| !knob.is_baseline(value));
        changed.map(|(knob, &value)| (knob, &knob.values[value]))
    }

    pub fn settings(&self, point: &Point) -> Settings {
        self.knobs.iter().zip(point).map(|(knob, &value)| (knob.key.clone(), knob.values[value].clone())).collect()
    }

    pub fn baseline_settings(&self) -> Settings {
        self.knobs.iter().filter_map(|knob| Some((knob.key.clone(), knob.baseline.clone()?))).collect()
    }

    pub fn deployment(&self, point: &Point) -> Deployment {
        self.deployment_without(point, "")
    }

    /// With one key left as the baseline has it.
    pub fn deployment_without(&self, point: &Point, key: &str) -> Deployment {
        let named = |(knob, value): &(&Knob, &usize)| knob.key != key && (knob.is_named || !knob.is_baseline(**value));
        let set = |deployment, (knob, &value): (&Knob, &usize)| with(deployment, &knob.key, &knob.values[value]);
        self.knobs.iter().zip(point).filter(named).fold(self.baseline.clone(), set)
    }

    /// The point with the same settings as one of another case, if there is one.
    pub fn locate(&self, settings: &Settings) -> Option<Point> {
        let place = |knob: &Knob| knob.values.iter().position(|value| Some(value) == settings.get(&knob.key));
        self.knobs.iter().map(place).collect()
    }

    /// Each point that differs from this one in one knob, with that knob.
    pub fn neighbours<'a>(&'a self, point: &'a Point) -> impl Iterator<Item = (&'a Knob, Point)> {
        self.knobs.iter().enumerate().flat_map(move |(index, knob)| {
            (0..knob.values.len()).filter(move |&value| value != point[index]).map(move |value| {
                let mut neighbour = point.clone();
                neighbour[index] = value;
                (knob, neighbour)
            })
        })
    }

    /// What to try first: the favoured values, then changes to them that the diagnosis suggests, then other placements.
    pub fn suggestions(&self, favoured: &[Option<usize>], limit: Option<Code>) -> Vec<Point> {
        let start: Point = favoured.iter().map(|value| value.unwrap_or(0)).collect();
        let rank = |knob: &Knob| [knob.bears_on(limit), knob.key.starts_with("placement.")].iter().position(|&is| is);
        let mut near: Vec<_> = self.neighbours(&start).filter_map(|(knob, point)| Some((rank(knob)?, point))).collect();
        near.sort_by_key(|(rank, _)| *rank);
        std::iter::once(start.clone()).chain(near.into_iter().map(|(_, point)| point)).collect()
    }
}

/// Adds points until each value is in one. Each new value is the furthest in its list from those before, so that a
/// search that is cut short has seen both ends of a range and its middle.
pub fn covering(mut points: Vec<Point>, knobs: &[Knob], random: &mut impl Rng) -> Vec<Point> {
    loop {
        let furthest = |(index, knob): (usize, &Knob)| {
            let gap = |value: &usize| points.iter().map(|point| point[index].abs_diff(*value)).min();
            (0..knob.values.len()).max_by_key(gap).filter(|value| gap(value) != Some(0))
        };
        let fresh: Vec<_> = knobs.iter().enumerate().map(furthest).collect();
        if fresh.iter().all(Option::is_none) {
            return points;
        }
        let or_any =
            |(value, knob): (Option<usize>, &Knob)| value.unwrap_or_else(|| random.random_range(0..knob.values.len()));
        points.push(fresh.into_iter().zip(knobs).map(or_any).collect());
    }
}

/// Adds points that bring each two of the knobs' `values` together about equally often, until there are so many.
pub fn spread(mut points: Vec<Point>, count: usize, values: &[Vec<usize>], random: &mut impl Rng) -> Vec<Point> {
    const DRAWS: usize = 8;
    while points.len() < count {
        // Two points that agree in k knobs repeat k values and k (k - 1) / 2 couples of them.
        let repeats = |point: &Point| -> usize {
            points.iter().map(|other| other.iter().zip(point).filter(|(one, other)| one == other).count().pow(2)).sum()
        };
        let draw = |_| Point::from_iter(values.iter().filter_map(|values| values.choose(random)).copied());
        let newest = (0..DRAWS).map(draw).min_by_key(repeats);
        points.extend(newest);
    }
    points
}

/// The deployment with a key set. `cores` and `preset` stand for their flags, and the first has to be a count.
pub fn with(mut deployment: Deployment, key: &str, value: &str) -> Deployment {
    match key {
        "cores" => deployment.cores = value.parse().ok(),
        "preset" => deployment.preset = Some(value.to_owned()),
        _ => drop(deployment.settings.insert(key.to_owned(), value.to_owned())),
    }
    deployment
}
