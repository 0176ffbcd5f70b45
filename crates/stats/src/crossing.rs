//! Where a noisy rising curve crosses 1, with a 95% interval.
//!
//! The curve is `floor + (1 - floor) * (level / crossing)^steepness`, fitted by quasi-likelihood with a variance that
//! grows as its 1.5th power. The interval holds each crossing for which some floor and steepness fit nearly as well as
//! the best, so a cliff comes out as the bracket around it and a flat curve as an open end.

/// Added to values and curve alike, so that a stray value where the curve is zero does not decide the fit.
const OFFSET: f64 = 0.05;
/// Scatter beyond the stated noise has causes that outlast a sample, so its variance is multiplied by this.
const CORRELATION: f64 = 2.5;
/// Values are skewed, and a run that met none of the rare large ones reads high. The low end moves down by this many
/// times the variance of their mean. This and [`CORRELATION`] were set in simulation, on a server whose speed wanders.
const SKEW: f64 = 3.0;
const FLOORS: [f64; 6] = [0.0, 0.1, 0.3, 0.55, 0.78, 0.92];
const STEEPNESSES: [f64; 22] = [
    0.1, 0.5, 1.0, 2.0, 3.2, 4.6, 6.2, 8.0, 10.0, 12.5, 15.5, 19.0, 24.0, 30.0, 38.0, 48.0, 62.0, 82.0, 115.0, 180.0,
    350.0, 1500.0,
];
/// The distances outside the sampled range, in log level, at which a crossing is also tried.
const EXTRAPOLATION_STEPS: [f64; 6] = [0.005, 0.015, 0.04, 0.1, 0.25, 0.7];

/// One noisy reading of the curve, known to lie between `least` and `most`.
#[derive(Clone, Copy, Debug)]
pub struct CurveSample {
    /// Where on the curve it was read. It must be above zero.
    pub level: f64,
    pub least: f64,
    pub most: f64,
    /// The sample's variance is inversely proportional to this.
    pub weight: f64,
}

/// The least variance of a sample of weight 1 at the crossing. A few samples of a skewed quantity mostly scatter less
/// than they should, so what is known from theory overrides them.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// The variance of the level that a sample really had, relative to the stated level.
    pub of_level: f64,
    /// The variance of the sample's value.
    pub of_value: f64,
    /// Whether samples are known to scatter for a reason that has nothing to do with the level.
    pub erratic: bool,
}

/// The level at which the curve crosses 1. An end that the samples leave open is zero or infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crossing {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy)]
struct Fit {
    log_crossing: f64,
    floor: f64,
    steepness: f64,
    deviance: f64,
}

impl Crossing {
    /// A value above `ceiling` is read as "at least that". `noise` gives the noise at a level. None without samples.
    pub fn of(samples: &[CurveSample], ceiling: f64, noise: impl Fn(f64) -> Noise) -> Option<Self> {
        let mut weights: Vec<f64> = samples.iter().map(|sample| sample.weight).collect();
        weights.sort_by(f64::total_cmp);
        let usual_weight = *weights.get(weights.len() * 2 / 3)?;
        let samples: Vec<_> = samples.iter().map(|sample| sample.censored(ceiling, usual_weight)).collect();
        let fits: Vec<_> = candidates(&samples).into_iter().map(|at| (at, fits_through(at, &samples))).collect();

        // A curve that rises within less than the noise in the level fits only by luck, and would hide the scatter.
        let level_noise = |fit: &Fit| (noise(fit.log_crossing.exp()).of_level / usual_weight).sqrt();
        let resolved = fits.iter().flat_map(|(_, fits)| {
            let steepest = fits.first().map_or(0.0, |fit| f64::max(3.0 / level_noise(fit), 1.0));
            fits.iter().filter(move |fit| fit.steepness <= steepest)
        });
        let best = resolved.min_by(|a, b| a.deviance.total_cmp(&b.deviance))?;
        let (scatter, freedom) = best.scatter(&samples, ceiling);
        let noise = noise(best.log_crossing.exp());
        let crossed = samples.iter().any(|sample| sample.least > 1.0);
        // Noise in the level shows less on a shallower curve, and not at all until something has crossed.
        let implied = |slope: f64| noise.of_value + if crossed { slope * slope * noise.of_level } else { 0.0 };
        let unexplained = CORRELATION * (scatter.min(ceiling * usual_weight) - implied(best.slope())).max(0.0);
        // The variance at the crossing if a curve of this slope is the true one.
        let variance = |slope: f64| {
            let slope = slope.min(best.slope());
            implied(slope) + if noise.erratic { unexplained } else { unexplained * slope / best.slope() }
        };

        // How much worse than the best each candidate fits, in standard errors.
        let excess = |fit: &Fit| (fit.deviance - best.deviance).max(0.0) / variance(fit.slope());
        let distance = |fits: &[Fit]| fits.iter().map(excess).fold(f64::INFINITY, f64::min).sqrt();
        let distances: Vec<_> = fits.iter().map(|(at, fits)| (*at, distance(fits))).collect();
        // Student's 97.5% point, to within 3% from four degrees of freedom.
        let limit = 1.96 + 2.9 / freedom;
        let skew = SKEW * variance(best.slope()) / weights.iter().sum::<f64>() / best.slope().max(10.0);
        let low =
            first_within(distances.iter(), limit).map_or(0.0, |low| (low - if crossed { skew } else { 0.0 }).exp());
        let high = first_within(distances.iter().rev(), limit).map_or(f64::INFINITY, f64::exp);
        Some(Self { estimate: centre(&distances)?.exp(), low, high })
    }
}

impl CurveSample {
    /// Caps the sample at `ceiling`. One that exceeded it counts as a single event, however great its weight.
    fn censored(&self, ceiling: f64, usual_weight: f64) -> Self {
        Self {
            level: self.level,
            least: self.least.min(ceiling),
            most: if self.most < ceiling { self.most } else { f64::INFINITY },
            weight: if self.least < ceiling { self.weight } else { self.weight.min(usual_weight) },
        }
    }
}

impl Fit {
    /// The curve's slope at the crossing, on log scales.
    fn slope(&self) -> f64 {
        self.steepness * (1.0 - self.floor)
    }

    fn rise(&self, log_level: f64) -> f64 {
        (self.steepness * (log_level - self.log_crossing)).clamp(-20.0, 20.0).exp()
    }

    /// The curve's value for this `rise`, and the nearest value to it that the sample allows.
    fn compare(&self, sample: &CurveSample, rise: f64) -> (f64, f64) {
        let expected = self.floor + (1.0 - self.floor) * rise;
        (expected + OFFSET, expected.max(sample.least).min(sample.most) + OFFSET)
    }

    /// The variance at the crossing of a sample of weight 1, and the degrees of freedom behind it. Samples that lie on
    /// the floor or the ceiling, as the curve says they should, tell nothing about it.
    fn scatter(&self, samples: &[CurveSample], ceiling: f64) -> (f64, f64) {
        let (mut squares, mut count) = (0.0, 0.0);
        for sample in samples {
            let (expected, value) = self.compare(sample, self.rise(sample.level.ln()));
            if value != expected && value.max(expected) > 0.4 && value.min(expected) < ceiling / 2.0 {
                squares += sample.weight * (value - expected).powi(2) / expected.max(0.4).powf(1.5);
                count += 1.0;
            }
        }
        let freedom = f64::max(count - 2.0, 1.0);
        (squares / freedom, freedom.max(4.0))
    }
}

/// Log levels to try, in order: close together where the samples are.
fn candidates(samples: &[CurveSample]) -> Vec<f64> {
    let mut knots: Vec<f64> = samples.iter().map(|sample| sample.level.ln()).collect();
    knots.sort_by(f64::total_cmp);
    knots.dedup_by(|next, kept| *next - *kept < 0.002);
    let (Some(&first), Some(&last)) = (knots.first(), knots.last()) else { return knots };
    let between = knots.windows(2).flat_map(|pair| {
        let parts = ((pair[1] - pair[0]) / 0.004).sqrt().ceil().min(10.0);
        (0..parts as u32).map(move |part| pair[0] + (pair[1] - pair[0]) * f64::from(part) / parts)
    });
    let below = EXTRAPOLATION_STEPS.iter().rev().map(|step| first - step);
    below.chain(between).chain([last]).chain(EXTRAPOLATION_STEPS.map(|step| last + step)).collect()
}

/// The fit of every combination of floor and steepness that has this crossing.
fn fits_through(log_crossing: f64, samples: &[CurveSample]) -> Vec<Fit> {
    let log_levels: Vec<f64> = samples.iter().map(|sample| sample.level.ln()).collect();
    let fits = STEEPNESSES.into_iter().flat_map(|steepness| {
        let mut fits = FLOORS.map(|floor| Fit { log_crossing, floor, steepness, deviance: 0.0 });
        for (sample, &log_level) in samples.iter().zip(&log_levels) {
            let rise = fits[0].rise(log_level);
            for fit in &mut fits {
                let (expected, value) = fit.compare(sample, rise);
                fit.deviance += 4.0 * sample.weight * (value.sqrt() - expected.sqrt()).powi(2) / expected.sqrt();
            }
        }
        fits
    });
    fits.collect()
}

/// The log level at which the distance first falls to `limit`. None if it is within that from the start.
fn first_within<'a>(distances: impl Iterator<Item = &'a (f64, f64)> + Clone, limit: f64) -> Option<f64> {
    let (&(outer, far), &(inner, near)) = distances.clone().zip(distances.skip(1)).find(|(_, next)| next.1 <= limit)?;
    (far > limit).then(|| inner + (outer - inner) * (limit - near) / (far - near))
}

/// The middle of the candidates that fit about as well as the best, of which there can be many.
fn centre(distances: &[(f64, f64)]) -> Option<f64> {
    let low = first_within(distances.iter(), 0.5).unwrap_or(distances.first()?.0);
    let high = first_within(distances.iter().rev(), 0.5).unwrap_or(distances.last()?.0);
    Some(low.midpoint(high))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crossing(points: impl IntoIterator<Item = (f64, f64, f64)>) -> Crossing {
        let sample = |(level, least, most)| CurveSample { level, least, most, weight: 1.0 };
        let samples: Vec<_> = points.into_iter().map(sample).collect();
        Crossing::of(&samples, 10.0, |_| Noise { of_level: 1e-6, of_value: 1e-4, erratic: false }).unwrap()
    }

    fn along(curve: impl Fn(f64) -> (f64, f64)) -> Crossing {
        crossing((80..=120).step_by(2).map(f64::from).map(|level| (level, curve(level).0, curve(level).1)))
    }

    #[test]
    fn a_smooth_curve_is_solved() {
        let found = along(|level| ((level / 101.0).powi(10), (level / 101.0).powi(10)));
        assert!((found.estimate - 101.0).abs() < 0.3 && found.low > 100.0 && found.high < 102.0, "{found:?}");
    }

    #[test]
    fn a_cliff_is_bracketed() {
        let found = along(|level| if level < 101.0 { (0.0, 0.0) } else { (50.0, 50.0) });
        assert!((99.0..100.1).contains(&found.low) && (101.7..103.0).contains(&found.high), "{found:?}");
    }

    #[test]
    fn what_a_sample_leaves_open_widens_the_interval() {
        let found = along(|level| ((level / 110.0).powi(10), (level / 90.0).powi(10)));
        assert!(found.low < 91.0 && found.high > 109.0, "{found:?}");
    }

    #[test]
    fn a_curve_that_never_crosses_leaves_an_end_open() {
        let (under, over) = (along(|_| (0.1, 0.1)), along(|_| (4.0, 4.0)));
        assert!(under.low > 118.0 && under.high.is_infinite(), "{under:?}");
        assert!(over.low == 0.0 && over.high <= 80.0, "{over:?}");
    }
}
