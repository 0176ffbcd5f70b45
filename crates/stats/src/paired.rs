//! Means and medians, and Student's 95% confidence interval for the mean of a few independent values.

/// The standard deviations that a 95% interval of the normal distribution extends to each side.
pub const NORMAL_95: f64 = 1.959_96;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MeanEstimate {
    pub value: f64,
    /// How far the confidence interval extends to each side.
    pub half_width: f64,
}

impl MeanEstimate {
    /// None for fewer than two values.
    pub fn of(values: &[f64]) -> Option<Self> {
        let half_width = spread(values)? / (values.len() as f64).sqrt();
        Some(Self { value: mean(values.iter().copied()), half_width })
    }

    /// The share that `count` is of `total` independent samples.
    pub fn share(count: f64, total: f64) -> Self {
        let value = count / total;
        // One more sample keeps the error of a share of 0 or 1 above zero.
        Self { value, half_width: NORMAL_95 * ((value * (1.0 - value) + 1.0 / total) / total).sqrt() }
    }

    /// The difference from an independent mean. Adding the half-widths in squares is a little wider than Welch's
    /// interval.
    pub fn minus(self, other: Self) -> Self {
        Self { value: self.value - other.value, half_width: self.half_width.hypot(other.half_width) }
    }
}

/// The values, each moved to within two robust standard deviations of their median. They are then spread about their mean
/// by Tukey and McLaughlin's factor, so that their scatter gives the error of that mean.
pub fn winsorised(values: &[f64]) -> Vec<f64> {
    let Some(centre) = median(values.to_vec()) else { return Vec::new() };
    let reach = 2.0 * 1.4826 * median(values.iter().map(|value| (value - centre).abs()).collect()).unwrap_or_default();
    let moved: Vec<_> = values.iter().map(|value| value.max(centre - reach).min(centre + reach)).collect();
    let (mean, unmoved) =
        (mean(moved.iter().copied()), values.iter().filter(|value| (*value - centre).abs() <= reach).count());
    moved.into_iter().map(|value| mean + (value - mean) * values.len() as f64 / unmoved.max(1) as f64).collect()
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// The sum of the first terms over the sum of the second. None unless that is positive.
pub fn ratio_of_sums(terms: impl IntoIterator<Item = (f64, f64)>) -> Option<f64> {
    let (over, under) = terms.into_iter().fold((0.0, 0.0), |sums, term| (sums.0 + term.0, sums.1 + term.1));
    (under > 0.0).then(|| over / under)
}

/// NaN if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    ratio_of_sums(values.into_iter().map(|value| (value, 1.0))).unwrap_or(f64::NAN)
}

/// The standard deviation times Student's t. None for fewer than two values.
fn spread(values: &[f64]) -> Option<f64> {
    let freedom = values.len().checked_sub(1).filter(|&freedom| freedom > 0)?;
    let mean = mean(values.iter().copied());
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    Some(student_t(freedom) * (squares / freedom as f64).sqrt())
}

/// The 97.5% quantile of Student's t for one or more degrees of freedom: from a table up to three, and then by Fisher's
/// expansion.
pub fn student_t(freedom: usize) -> f64 {
    let inverse = 1.0 / freedom as f64;
    let expanded = NORMAL_95 + inverse * (2.372_27 + inverse * (2.822_5 + inverse * (2.555_8 + inverse * 1.589_5)));
    [12.706, 4.303, 3.182].get(freedom - 1).copied().unwrap_or(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_outlier_changes_the_mean() {
        assert_eq!(winsorised(&[1.0, 5.0, 2.0, 3.0, 4.0]), [1.0, 5.0, 2.0, 3.0, 4.0]);
        assert!((mean(winsorised(&[1.0, 90.0, 2.0, 3.0, 4.0])) - 3.193).abs() < 0.001);
    }

    #[test]
    fn the_factors_are_those_of_the_tables() {
        for (freedom, factor) in [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (30, 2.042), (1000, 1.962)] {
            assert!((student_t(freedom) - factor).abs() < 1e-3, "{freedom}");
        }
        let MeanEstimate { value, half_width } = MeanEstimate::of(&[1.0, 2.0, 3.0]).unwrap();
        assert!(value == 2.0 && (half_width - 4.303 / 3f64.sqrt()).abs() < 1e-9);
        assert_eq!(MeanEstimate::of(&[1.0]), None);
    }
}
