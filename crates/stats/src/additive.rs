//! Values as sums of effects, each shrunk towards zero: ridge regression on indicators, by conjugate gradients.

/// An effect's prior variance is at least this multiple of its squared estimate in a first fit.
const LARGE_EFFECT_VARIANCE: f64 = 2.0;
const MAX_ITERATIONS: usize = 80;
/// The solver stops when the squared gradient has fallen to this share of its first value.
const TOLERANCE: f64 = 1e-7;

#[derive(Clone, Debug, Default)]
pub struct AdditiveModel {
    /// For each effect, the variance of the noise divided by the effect's prior variance.
    penalties: Vec<f64>,
    /// Each observed value, with the indices of the effects that add up to it.
    observations: Vec<(Vec<usize>, f64)>,
}

#[derive(Clone, Debug, Default)]
pub struct AdditiveFit {
    pub effects: Vec<f64>,
    /// The residual sum of squares, including the penalties.
    pub squares: f64,
}

impl AdditiveModel {
    /// Adds `count` effects, and returns the index of the first. `penalty` must be above zero.
    pub fn add_effects(&mut self, count: usize, penalty: f64) -> usize {
        let first = self.penalties.len();
        self.penalties.resize(first + count, penalty);
        first
    }

    pub fn observe(&mut self, effects: Vec<usize>, value: f64) {
        self.observations.push((effects, value));
    }

    pub fn fit(&self) -> AdditiveFit {
        let mut totals = vec![0.0; self.penalties.len()];
        for (effects, value) in &self.observations {
            effects.iter().for_each(|&effect| totals[effect] += value);
        }
        let effects = self.solve(&totals);
        let squares: f64 = self.observations.iter().map(|(_, value)| value * value).sum();
        AdditiveFit { squares: (squares - dot(&effects, &totals)).max(0.0), effects }
    }

    /// The same model with a smaller penalty on each effect that is large in `fit`, as under a heavy-tailed prior.
    /// `noise` is the variance of one value.
    pub fn loosened(&self, fit: &AdditiveFit, noise: f64) -> Self {
        let loosen = |(penalty, effect): (&f64, &f64)| penalty.min(noise / (effect * effect * LARGE_EFFECT_VARIANCE));
        Self { penalties: self.penalties.iter().zip(&fit.effects).map(loosen).collect(), ..self.clone() }
    }

    /// The variance of the sum of the `added` effects minus the `subtracted` ones, as a multiple of the noise variance.
    pub fn variance(&self, added: &[usize], subtracted: &[usize]) -> f64 {
        let mut contrast = vec![0.0; self.penalties.len()];
        added.iter().for_each(|&effect| contrast[effect] += 1.0);
        subtracted.iter().for_each(|&effect| contrast[effect] -= 1.0);
        dot(&contrast, &self.solve(&contrast))
    }

    /// Solves the normal equations by conjugate gradients, with their diagonal as the preconditioner.
    fn solve(&self, target: &[f64]) -> Vec<f64> {
        let mut diagonal = self.penalties.clone();
        self.observations.iter().flat_map(|(effects, _)| effects).for_each(|&effect| diagonal[effect] += 1.0);
        let scaled = |residual: &[f64]| Vec::from_iter(residual.iter().zip(&diagonal).map(|(part, by)| part / by));
        let (mut solution, mut residual, mut direction) = (vec![0.0; target.len()], target.to_vec(), scaled(target));
        let mut size = dot(&residual, &direction);
        let enough = size * TOLERANCE;
        for _ in 0..MAX_ITERATIONS {
            if size <= enough {
                break;
            }
            let image = self.apply(&direction);
            let length = size / dot(&direction, &image);
            solution.iter_mut().zip(&direction).for_each(|(part, step)| *part += length * step);
            residual.iter_mut().zip(&image).for_each(|(part, step)| *part -= length * step);
            let downhill = scaled(&residual);
            let before = std::mem::replace(&mut size, dot(&residual, &downhill));
            direction.iter_mut().zip(downhill).for_each(|(part, down)| *part = down + *part * size / before);
        }
        solution
    }

    /// Multiplies `vector` by the matrix of the normal equations.
    fn apply(&self, vector: &[f64]) -> Vec<f64> {
        let mut image: Vec<_> = vector.iter().zip(&self.penalties).map(|(part, penalty)| part * penalty).collect();
        for (effects, _) in &self.observations {
            let sum: f64 = effects.iter().map(|&effect| vector[effect]).sum();
            effects.iter().for_each(|&effect| image[effect] += sum);
        }
        image
    }
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_found_across_blocks_at_different_levels() {
        let mut model = AdditiveModel::default();
        let (kinds, blocks) = (model.add_effects(2, 1e-6), model.add_effects(8, 1e-6));
        for (block, kind) in (0..8).flat_map(|block| [(block, 0), (block, 1)]) {
            model.observe(vec![kinds + kind, blocks + block], 0.3 * kind as f64 + block as f64);
        }
        let AdditiveFit { effects, squares } = model.fit();
        assert!((effects[kinds + 1] - effects[kinds] - 0.3).abs() < 1e-3 && squares < 1e-3, "{effects:?}");
        assert!((model.variance(&[kinds + 1], &[kinds]) - 2.0 / 8.0).abs() < 1e-3);
    }

    #[test]
    fn a_penalty_acts_like_observed_zeros_unless_the_effect_is_large() {
        let mut model = AdditiveModel::default();
        let effect = model.add_effects(1, 3.0);
        model.observe(vec![effect], 8.0);
        assert_eq!(model.fit().effects, [2.0]);
        let again = |noise| model.loosened(&model.fit(), noise).fit().effects[effect];
        assert!(again(100.0) == 2.0 && again(0.01) > 7.9);
    }
}
