//! Linear least squares, for a few unknowns.

/// A column counts as a combination of the earlier ones if less than this share of its square is left.
const DEPENDENT: f64 = 1e-6;

/// The coefficients with which each row's factors best add up to its value. None if the rows do not determine them.
pub fn fit(rows: &[(Vec<f64>, f64)]) -> Option<Vec<f64>> {
    let count = rows.first()?.0.len();
    let product = |one: usize, other: usize| {
        rows.iter().map(|(factors, value)| factors[one] * factors.get(other).unwrap_or(value)).sum::<f64>()
    };
    // The normal equations, each with its right-hand side last. They are positive definite, so they need no pivoting.
    let mut system = Vec::from_iter((0..count).map(|one| Vec::from_iter((0..=count).map(|other| product(one, other)))));
    for column in 0..count {
        let pivot = system[column].clone();
        if pivot[column] <= DEPENDENT * product(column, column) {
            return None;
        }
        for (_, row) in system.iter_mut().enumerate().filter(|(index, _)| *index != column) {
            let times = row[column] / pivot[column];
            row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= times * pivot);
        }
    }
    Some(system.iter().enumerate().map(|(index, row)| row[count] / row[index]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_fitted_and_factors_that_always_go_together_are_refused() {
        let found = fit(&[(vec![1.0, 0.0], 1.0), (vec![1.0, 1.0], 4.0), (vec![1.0, 2.0], 4.0)]).unwrap();
        assert!((found[0] - 1.5).abs() < 1e-9 && (found[1] - 1.5).abs() < 1e-9, "{found:?}");
        assert_eq!(fit(&[(vec![1.0, 2.0], 1.0), (vec![3.0, 6.0], 4.0)]), None);
    }
}
