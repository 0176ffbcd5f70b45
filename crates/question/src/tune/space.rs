//! The deployments to choose from: each combination of the values of some keys.

use corewise_model::deployment::Deployment;
use corewise_model::load::LoadScale;
use corewise_model::settings::Settings;
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

/// One deployment of a case: for each knob, the index of its value.
pub type Combination = Vec<usize>;

/// In a case of at most this many deployments, all of them are measured in pairs.
pub const SMALL_CASE: u64 = 4;

/// One search: under one workload, and with the keys of `--across` fixed.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    /// The values of the `--across` keys in this case.
    pub values: Settings,
    pub baseline: Deployment,
    pub scale: LoadScale,
    pub knobs: Vec<Knob>,
}

/// A setting that the search varies.
#[derive(Clone, Debug, PartialEq)]
pub struct Knob {
    pub key: String,
    /// The values to try. There is at least one.
    pub values: Vec<String>,
    /// The baseline's value, if that is known. It need not be among `values`.
    pub baseline: Option<String>,
    /// The index of the value that the search starts with, and gives up only on evidence.
    pub preferred: Option<usize>,
    /// Whether a deployment sets it even to the baseline's value, so that its default cannot follow other keys.
    pub is_explicit: bool,
}

impl Knob {
    fn is_baseline(&self, value: usize) -> bool {
        self.baseline.as_ref() == Some(&self.values[value])
    }
}

impl Case {
    pub fn size(&self) -> u64 {
        self.knobs.iter().fold(1, |size, knob| size.saturating_mul(knob.values.len() as u64))
    }

    /// All combinations, with the last knob changing fastest.
    pub fn points(&self) -> impl Iterator<Item = Combination> {
        (0..self.size()).map(|mut number| {
            let mut digit = |knob: &Knob| {
                let (base, whole) = (knob.values.len() as u64, number);
                number /= base;
                (whole % base) as usize
            };
            let mut combo: Combination = self.knobs.iter().rev().map(&mut digit).collect();
            combo.reverse();
            combo
        })
    }

    pub fn is_baseline(&self, combo: &Combination) -> bool {
        self.changes(combo).next().is_none()
    }

    /// Whether more than one deployment could challenge the baseline.
    pub(super) fn has_a_choice(&self) -> bool {
        self.points().filter(|combo| !self.is_baseline(combo)).nth(1).is_some()
    }

    /// The knobs in which a combination differs from the baseline, each with its value.
    pub fn changes<'a>(&'a self, combo: &'a Combination) -> impl Iterator<Item = (&'a Knob, &'a String)> {
        let changed = self.knobs.iter().zip(combo).filter(|&(knob, &value)| !knob.is_baseline(value));
        changed.map(|(knob, &value)| (knob, &knob.values[value]))
    }

    pub fn settings(&self, combo: &Combination) -> Settings {
        self.knobs.iter().zip(combo).map(|(knob, &value)| (knob.key.clone(), knob.values[value].clone())).collect()
    }

    pub fn baseline_settings(&self) -> Settings {
        self.knobs.iter().filter_map(|knob| Some((knob.key.clone(), knob.baseline.clone()?))).collect()
    }

    pub fn deployment(&self, combo: &Combination) -> Deployment {
        self.deployment_without(combo, "")
    }

    /// A combination's deployment, with `key` left as the baseline has it.
    pub fn deployment_without(&self, combo: &Combination, key: &str) -> Deployment {
        let named =
            |(knob, value): &(&Knob, &usize)| knob.key != key && (knob.is_explicit || !knob.is_baseline(**value));
        let set =
            |deployment, (knob, &value): (&Knob, &usize)| with_setting(deployment, &knob.key, &knob.values[value]);
        self.knobs.iter().zip(combo).filter(named).fold(self.baseline.clone(), set)
    }

    /// Whether a deployment belongs to this case, and not to another value of `--across`.
    pub(super) fn has(&self, deployment: &Deployment) -> bool {
        self.values.iter().all(|(key, value)| with_setting(deployment.clone(), key, value) == *deployment)
    }

    /// The combination that has this deployment.
    pub(super) fn combination(&self, deployment: &Deployment) -> Option<Combination> {
        let place = |knob: &Knob| {
            let is_set = |value: &String| with_setting(deployment.clone(), &knob.key, value) == *deployment;
            knob.values
                .iter()
                .position(is_set)
                .or_else(|| (0..knob.values.len()).find(|&value| knob.is_baseline(value)))
        };
        self.knobs.iter().map(place).collect()
    }

    /// The combination with these settings, if this case has it.
    pub fn locate(&self, settings: &Settings) -> Option<Combination> {
        let place = |knob: &Knob| knob.values.iter().position(|value| Some(value) == settings.get(&knob.key));
        self.knobs.iter().map(place).collect()
    }

    /// Each combination that differs from this one in one knob.
    pub fn neighbours<'a>(&'a self, combo: &'a Combination) -> impl Iterator<Item = Combination> {
        self.knobs.iter().enumerate().flat_map(move |(index, knob)| {
            (0..knob.values.len()).filter(move |&value| value != combo[index]).map(move |value| {
                let mut neighbour = combo.clone();
                neighbour[index] = value;
                neighbour
            })
        })
    }

    /// The preferred values, and the first of each knob that has none.
    pub fn start(preferred: &[Option<usize>]) -> Combination {
        preferred.iter().map(|value| value.unwrap_or(0)).collect()
    }
}

/// Adds combinations until each value is in one. Each new value is the furthest in its list from those before, so that
/// a search that is cut short has seen both ends of a range and its middle.
pub fn covering(mut points: Vec<Combination>, knobs: &[Knob], random: &mut impl Rng) -> Vec<Combination> {
    loop {
        let furthest = |(index, knob): (usize, &Knob)| {
            let gap = |value: &usize| points.iter().map(|combo| combo[index].abs_diff(*value)).min();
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

/// Adds combinations until there are `count`, choosing them so that each pair of `values` occurs about equally often.
pub fn spread(
    mut points: Vec<Combination>,
    count: usize,
    values: &[Vec<usize>],
    random: &mut impl Rng,
) -> Vec<Combination> {
    const DRAWS: usize = 8;
    while points.len() < count {
        // Two combinations that agree in k knobs repeat k values and k (k - 1) / 2 pairs of them.
        let repeats = |combo: &Combination| -> usize {
            points.iter().map(|other| other.iter().zip(combo).filter(|(one, other)| one == other).count().pow(2)).sum()
        };
        let draw = |_| Combination::from_iter(values.iter().filter_map(|values| values.choose(random)).copied());
        let newest = (0..DRAWS).map(draw).min_by_key(repeats);
        points.extend(newest);
    }
    points
}

/// The deployment with a key set. `cores` and `preset` stand for their flags, and the first has to be a count.
pub fn with_setting(mut deployment: Deployment, key: &str, value: &str) -> Deployment {
    match key {
        "cores" => deployment.cores = value.parse().ok(),
        "preset" => deployment.preset = Some(value.to_owned()),
        _ => drop(deployment.settings.insert(key.to_owned(), value.to_owned())),
    }
    deployment
}
