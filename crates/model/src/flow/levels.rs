//! Levels: ranges of a count that are at most a sixteenth wide.

use std::ops::Range;

/// Counts under twice this have a level each. Each further doubling has this many levels.
const LEVELS_PER_DOUBLING: usize = 16;
/// The highest level, which stands for over 30 million.
pub const MAX_LEVEL: usize = 22 * LEVELS_PER_DOUBLING;

#[inline]
pub fn level_of(active: usize) -> usize {
    let shift = (active | LEVELS_PER_DOUBLING).ilog2() - LEVELS_PER_DOUBLING.ilog2();
    (shift as usize * LEVELS_PER_DOUBLING + (active >> shift)).min(MAX_LEVEL)
}

/// The counts that a level stands for.
pub fn active_at(level: usize) -> Range<usize> {
    let level = level.min(MAX_LEVEL);
    let shift = (level / LEVELS_PER_DOUBLING).saturating_sub(1);
    let first = (level - shift * LEVELS_PER_DOUBLING) << shift;
    first..first + (1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_has_one_level_that_is_at_most_a_sixteenth_wide() {
        for active in (0..5000).chain([1_000_000]) {
            let range = active_at(level_of(active));
            assert!(range.contains(&active) && range.len() <= (active / 16).max(1), "{active}: {range:?}");
        }
        assert!((1..MAX_LEVEL).all(|level| active_at(level).start == active_at(level - 1).end));
    }
}
