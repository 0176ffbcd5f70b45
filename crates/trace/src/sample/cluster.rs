//! k-means, with k chosen by the Bayesian information criterion of the Gaussian mixture that each clustering implies.

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

const MAX_CLUSTERS: usize = 6;
/// The centres are fitted to a sample of this size, and the other points join the nearest.
const MAX_POINTS: usize = 5000;
const RESTARTS: usize = 4;
const MAX_ROUNDS: usize = 50;

type Vector = Vec<f64>;

/// The cluster of each point, numbered without gaps. Differences below `resolution` are treated as noise.
pub fn clusters(points: &[Vector], requested: Option<usize>, resolution: f64) -> Vec<usize> {
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let sample: Vec<_> = points.sample(&mut random, MAX_POINTS).collect();
    let tried = requested.map_or(1..=MAX_CLUSTERS, |requested| requested..=requested).filter_map(|count| {
        let starts = (0..RESTARTS).map(|_| converge(&sample, initial_centres(&sample, count, &mut random)));
        min_by_score(starts, |centres| sample.iter().map(|point| nearest(point, centres).1).sum())
    });
    let mut centres = min_by_score(tried, |centres| bic(&sample, centres, resolution)).unwrap_or_default();
    centres.sort_by(|one, other| one.first().unwrap_or(&0.0).total_cmp(other.first().unwrap_or(&0.0)));
    points.iter().map(|point| nearest(point, &centres).0).collect()
}

fn min_by_score<T>(items: impl Iterator<Item = T>, score: impl Fn(&T) -> f64) -> Option<T> {
    items.map(|item| (score(&item), item)).min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, item)| item)
}

/// The index of the nearest centre, and the squared distance to it.
fn nearest(point: &Vector, centres: &[Vector]) -> (usize, f64) {
    let distances = centres.iter().map(|centre| centre.iter().zip(point).map(|(a, b)| (a - b).powi(2)).sum());
    min_by_score(distances.enumerate(), |&(_, distance)| distance).unwrap_or((0, 1.0))
}

/// The k-means++ initial centres. There are fewer than `count` if there are too few distinct points.
fn initial_centres(points: &[&Vector], count: usize, random: &mut Pcg64Mcg) -> Vec<Vector> {
    let mut centres = Vec::new();
    while centres.len() < count
        && let Ok(&point) = points.choose_weighted(random, |point| nearest(point, &centres).1)
    {
        centres.push(point.clone());
    }
    centres
}

/// Lloyd's algorithm: moves each centre to the mean of its points until none moves.
fn converge(points: &[&Vector], mut centres: Vec<Vector>) -> Vec<Vector> {
    for _ in 0..MAX_ROUNDS {
        let moved: Vec<_> = members(points, &centres).iter().map(|members| mean(members, |_, value| value)).collect();
        if std::mem::replace(&mut centres, moved) == centres {
            break;
        }
    }
    centres
}

/// The points of each centre that has any.
fn members<'a>(points: &[&'a Vector], centres: &[Vector]) -> Vec<Vec<&'a Vector>> {
    let mut members = vec![Vec::new(); centres.len()];
    points.iter().for_each(|&point| members[nearest(point, centres).0].push(point));
    members.retain(|members| !members.is_empty());
    members
}

fn mean(points: &[&Vector], of: impl Fn(usize, f64) -> f64) -> Vector {
    let along = |axis: usize| points.iter().map(|point| of(axis, point[axis])).sum::<f64>() / points.len() as f64;
    (0..points.first().map_or(0, |point| point.len())).map(along).collect()
}

/// The BIC; lower is better. Each cluster has its own variance on each axis, since with a shared one a quiet night and
/// a noisy day would be split without end.
fn bic(points: &[&Vector], centres: &[Vector], resolution: f64) -> f64 {
    let gaussian = |members: &Vec<&Vector>| {
        let centre = mean(members, |_, value| value);
        let variances = mean(members, |axis, value| (value - centre[axis]).powi(2));
        let variances: Vector = variances.iter().map(|variance| variance.max(resolution.powi(2))).collect();
        let height = (members.len() as f64).ln() - variances.iter().map(|variance| variance.ln()).sum::<f64>() / 2.0;
        (centre, variances, height)
    };
    let mixture: Vec<_> = members(points, centres).iter().map(gaussian).collect();
    let log_likelihood = |point: &&Vector| {
        let logs = mixture.iter().map(|(centre, variances, height)| {
            let squares = point
                .iter()
                .zip(centre)
                .zip(variances)
                .map(|((value, centre), variance)| (value - centre).powi(2) / variance);
            height - squares.sum::<f64>() / 2.0
        });
        logs.reduce(|one, other| one.max(other) + (-(one - other).abs()).exp().ln_1p()).unwrap_or_default()
    };
    let parameters: usize = mixture.iter().map(|(centre, ..)| 2 * centre.len() + 1).sum();
    parameters as f64 * (points.len() as f64).ln() - 2.0 * points.iter().map(log_likelihood).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    /// Points that cycle through `centres`, each with about 5% noise.
    fn planted(centres: &[&[f64]], seed: u64) -> Vec<Vector> {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let mut noise = || (0..12).map(|_| random.random::<f64>() - 0.5).sum::<f64>() / 20.0;
        (0..600)
            .map(|index| centres[index % centres.len()].iter().map(|value| value * (1.0 + noise())).collect())
            .collect()
    }

    #[test]
    fn planted_clusters_are_recovered() {
        let plantings: [&[&[f64]]; 4] = [
            &[&[500.0]],
            &[&[100.0], &[400.0], &[1000.0]],
            &[&[100.0], &[300.0], &[600.0], &[1000.0], &[1600.0]],
            &[&[10.0, 80.0, 10.0], &[30.0, 10.0, 60.0], &[50.0, 45.0, 5.0], &[80.0, 10.0, 10.0]],
        ];
        for (centres, seed) in plantings.iter().flat_map(|centres| (0..5).map(move |seed| (centres, seed))) {
            let found = clusters(&planted(centres, seed), None, 0.5);
            let right = found.iter().enumerate().filter(|&(index, &cluster)| cluster == index % centres.len()).count();
            assert!(right >= 597, "{right} of 600 for {centres:?}, seed {seed}");
        }
    }

    #[test]
    fn a_requested_count_overrides_the_criterion_as_far_as_the_points_differ() {
        assert_eq!(clusters(&planted(&[&[500.0]], 1), Some(4), 0.5).iter().max(), Some(&3));
        assert_eq!(clusters(&[vec![7.0], vec![2.0], vec![7.0]], Some(5), 0.5), [1, 0, 1]);
    }
}
