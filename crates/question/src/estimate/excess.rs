//! The part of an SLO's budget that queueing does not explain: failed requests, pauses and slow periods.
//!
//! It is a power of the load, fitted to what the trials used beyond the queue's prediction. The power tells a pause that
//! hurts at any load (0) from a limit that is met all at once (hundreds).

const POWERS: [f64; 10] = [0.0, 1.0, 2.0, 3.5, 6.0, 10.0, 18.0, 35.0, 80.0, 300.0];
/// The power that is assumed where the trials do not tell, and the spread of that prior on a log scale.
const USUAL_POWER: (f64, f64) = (6.0, 2.0);
/// Recurring stalls count at any load if they alone use this share of the budget. Not all of them are noticed.
const DECISIVE_STALLS: f64 = 0.7;
/// Added to each prediction, so that a stray miss where none is predicted does not decide the fit.
const FLOOR: f64 = 0.02;

/// The share of its SLO budget that one trial used, and what the queue predicts for its load.
pub struct Residual {
    pub load: f64,
    pub used: f64,
    pub predicted: f64,
    pub weight: f64,
    /// What its stalls would have used at any load.
    pub stalled: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Excess {
    /// The excess at the `reference` load.
    size: f64,
    reference: f64,
    power: f64,
}

impl Excess {
    /// No trial can use more than `most`. The variance is taken to grow as in a negative binomial, so a trial far beyond
    /// the limit counts for no more than one at it, while a rare bad trial near it counts in full. The power
    /// is that at the `quantile` of its posterior.
    pub fn fit(trials: &[Residual], most: f64, quantile: f64) -> Self {
        let worst = trials.iter().filter(|trial| trial.used > trial.predicted).map(|trial| trial.load).reduce(f64::min);
        let Some(reference) = worst else { return Self::default() };
        let fit = |power: f64| {
            let shapes: Vec<_> = trials.iter().map(|trial| shape(trial.load / reference, power)).collect();
            let each = |size: f64| {
                let means = trials.iter().zip(&shapes).map(move |(trial, shape)| (trial, size * shape));
                means.map(|(trial, excess)| (trial, excess, (trial.predicted + excess + FLOOR).min(most)))
            };
            let slope = |size: f64| -> f64 {
                let below_most = each(size).filter(|&(.., mean)| mean < most);
                below_most
                    .map(|(it, excess, mean)| it.weight * (it.used + FLOOR - mean) * excess / (mean + mean * mean))
                    .sum()
            };
            let (mut low, mut high) =
                (-6.0 - shapes.iter().fold(1.0, |largest, &it| f64::max(largest, it)).ln(), most.ln());
            while high - low > 0.02 {
                let middle = low.midpoint(high);
                if slope(middle.exp()) > 0.0 { low = middle } else { high = middle }
            }
            let of_trial = |(it, _, mean): (&Residual, f64, f64)| {
                it.weight * ((it.used + FLOOR) * (mean / (1.0 + mean)).ln() - mean.ln_1p())
            };
            let prior = -(((power + 1.0) / (USUAL_POWER.0 + 1.0)).ln() / USUAL_POWER.1).powi(2) / 2.0;
            (prior + each(low.exp()).map(of_trial).sum::<f64>(), Self { size: low.exp(), reference, power })
        };
        let fits = POWERS.map(fit);
        let best = fits.iter().map(|(log, _)| *log).fold(f64::NEG_INFINITY, f64::max);
        let posterior = fits.map(|(log, fit)| ((log - best).exp(), fit));
        let mut left = quantile * posterior.iter().map(|(weight, _)| weight).sum::<f64>();
        let reaches = |(weight, _): &(f64, Self)| {
            left -= weight;
            left <= 0.0
        };
        posterior.into_iter().find(reaches).unwrap_or_default().1
    }

    pub fn at(self, load: f64) -> f64 {
        if self.size > 0.0 { self.size * shape(load / self.reference, self.power) } else { 0.0 }
    }
}

/// The budget that stalls use in the trials, if they recur and could break the SLO alone. A power of the
/// load would miss that, since the queue after a stall makes it cost far more under a heavy load.
pub fn recurring_stalls(trials: &[Residual]) -> f64 {
    let sum = |term: fn(&Residual) -> f64| trials.iter().map(term).sum::<f64>();
    let recur = trials.iter().filter(|it| it.stalled > 0.0).count() > 1;
    let decide = sum(|it| it.stalled) > DECISIVE_STALLS * trials.len() as f64;
    // Most trials miss a stall by luck, so the few nearest ones must not decide alone.
    if recur && decide { sum(|it| it.weight.sqrt() * it.stalled) / sum(|it| it.weight.sqrt()) } else { 0.0 }
}

fn shape(ratio: f64, power: f64) -> f64 {
    (power * ratio.ln()).clamp(-300.0, 300.0).exp()
}
