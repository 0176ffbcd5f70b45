//! Sequences for items that are taken in turn (rows, numbers, the entries of a list), so that none repeats in a run
//! until all have been used.
//!
//! Positions in a sequence count from the start of the run. Each generator owns those in its event loops'
//! [`LoadShare`]s, and its loops claim them from a shared counter.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::schedule::LoadShare;

/// An event loop claims one more position at a time for each so many that it has taken. A slow loop thus skips none,
/// and a fast one seldom touches the shared counter and leaves at most this fraction unused.
const CLAIM_GROWTH: u64 = 4096;

/// The first unused position of each sequence, by the sequence's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencePositions(BTreeMap<String, u64>);

impl SequencePositions {
    /// Moves each position to `other`'s where that is further on. Returns whether any moved.
    pub fn advance_to(&mut self, other: &Self) -> bool {
        let is_further = |(name, position): &(&String, &u64)| **position > self.of(name);
        let further: Vec<_> = other.0.iter().filter(is_further).map(|(name, &at)| (name.clone(), at)).collect();
        let has_moved = !further.is_empty();
        self.0.extend(further);
        has_moved
    }

    fn of(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

/// One generator's view of all sequences.
pub struct Sequences {
    start: SequencePositions,
    shares: Vec<LoadShare>,
    by_name: Mutex<BTreeMap<String, Arc<Sequence>>>,
}

struct Sequence {
    start: u64,
    /// Out of each `round` positions, this generator owns those at these offsets.
    offsets: Vec<u64>,
    round: u64,
    /// How many of its own positions the generator's loops have claimed.
    claimed: AtomicU64,
}

impl Sequence {
    /// Converts the generator's `own`th position to a position in the whole run.
    #[inline]
    fn number(&self, own: u64) -> u64 {
        let width = self.offsets.len() as u64;
        self.start.wrapping_add(own / width * self.round + self.offsets[(own % width) as usize])
    }
}

impl Default for Sequences {
    /// The sequences of a single generator at the start of a run.
    fn default() -> Self {
        Self::new(SequencePositions::default(), [LoadShare::WHOLE])
    }
}

impl Sequences {
    /// Continues from `start`, for a generator whose event loops have these `shares`.
    pub fn new(start: SequencePositions, shares: impl IntoIterator<Item = LoadShare>) -> Self {
        Self { start, shares: shares.into_iter().collect(), by_name: Mutex::default() }
    }

    /// Where the next trial must start so as to repeat nothing that this generator has taken so far.
    pub fn reached(&self) -> SequencePositions {
        let mut reached = self.start.clone();
        for (name, sequence) in self.by_name.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let last = sequence.claimed.load(Relaxed).checked_sub(1);
            reached.0.extend(last.map(|last| (name.clone(), sequence.number(last).wrapping_add(1))));
        }
        reached
    }

    /// Skips what other trials and turns have taken since this generator last sent load.
    pub fn skip_to(&self, positions: &SequencePositions) {
        for (name, sequence) in self.by_name.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let Sequence { start, offsets, round, claimed } = &**sequence;
            let ahead = positions.of(name).saturating_sub(*start);
            let in_last_round = offsets.partition_point(|&offset| offset < ahead % round);
            claimed.fetch_max(ahead / round * offsets.len() as u64 + in_last_round as u64, Relaxed);
        }
    }

    /// A cursor that cycles through the `count` items of the sequence `name`.
    pub(crate) fn cursor(&self, name: &str, count: usize) -> Cursor {
        let new = || {
            let round = self.shares.first().map_or(1, |share| share.of);
            let is_own = |&offset: &usize| self.shares.iter().any(|share| share.owns(offset));
            let offsets = (0..round).filter(is_own).map(|offset| offset as u64).collect();
            Arc::new(Sequence { start: self.start.of(name), offsets, round: round as u64, claimed: AtomicU64::new(0) })
        };
        let mut sequences = self.by_name.lock().unwrap_or_else(PoisonError::into_inner);
        let sequence = sequences.entry(name.to_owned()).or_insert_with(new).clone();
        Cursor { sequence, count: count as u64, claim: 0..0, taken: 0 }
    }

    /// Counts the first item of the sequence `name` as used, unless the run is past it.
    pub(crate) fn use_first(&self, name: &str) {
        if self.start.of(name) == 0 {
            self.cursor(name, 1).next();
        }
    }
}

/// One loop's access to a sequence.
pub(crate) struct Cursor {
    sequence: Arc<Sequence>,
    count: u64,
    /// The positions that it has claimed and not yet taken.
    claim: Range<u64>,
    taken: u64,
}

impl Cursor {
    /// The index of the next item.
    #[inline]
    pub fn next(&mut self) -> usize {
        if self.claim.is_empty() {
            let size = 1 + self.taken / CLAIM_GROWTH;
            let first = self.sequence.claimed.fetch_add(size, Relaxed);
            self.claim = first..first + size;
        }
        let own = self.claim.start;
        (self.claim.start, self.taken) = (own + 1, self.taken + 1);
        (self.sequence.number(own) % self.count) as usize
    }
}

impl Clone for Cursor {
    /// A cursor for another loop, with no claim of its own yet.
    fn clone(&self) -> Self {
        Self { sequence: self.sequence.clone(), count: self.count, claim: 0..0, taken: 0 }
    }
}

impl Drop for Cursor {
    /// Returns the rest of its claim, unless another loop has claimed later positions.
    fn drop(&mut self) {
        _ = self.sequence.claimed.compare_exchange(self.claim.end, self.claim.start, Relaxed, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn take(cursor: &Cursor, count: usize) -> Vec<usize> {
        let mut cursor = cursor.clone();
        (0..count).map(|_| cursor.next()).collect()
    }

    #[test]
    fn uneven_loops_use_every_row_once_and_the_next_trial_goes_on() {
        let sequences =
            Sequences::new(SequencePositions::default(), (0..2).map(|index| LoadShare { index, width: 1, of: 2 }));
        let (mut quick, mut slow) = (sequences.cursor("user", 10), sequences.cursor("user", 10));
        assert_eq!([quick.next(), quick.next(), quick.next(), slow.next(), quick.next()], [0, 1, 2, 3, 4]);
        let next = Sequences::new(sequences.reached(), [LoadShare::WHOLE]);
        assert_eq!(take(&next.cursor("user", 10), 7), [5, 6, 7, 8, 9, 0, 1]);
        assert_eq!(take(&next.cursor("other", 10), 1), [0]);
    }

    #[test]
    fn deployments_that_take_turns_skip_each_others_rows() {
        let [one, other] =
            [0, 1].map(|index| Sequences::new(Default::default(), [LoadShare { index, width: 2, of: 3 }]));
        let (first, second) = (one.cursor("id", 99), other.cursor("id", 99));
        assert_eq!(take(&first, 3), [0, 1, 3]);
        other.skip_to(&one.reached());
        assert_eq!(take(&second, 2), [4, 5]);
        one.skip_to(&other.reached());
        assert_eq!(take(&first, 2), [6, 7]);
    }

    #[test]
    fn generators_and_their_threads_share_no_row_and_skip_few() {
        const ROWS: usize = 50_000;
        let (mut positions, mut all) = (SequencePositions::default(), Vec::new());
        for _ in 0..3 {
            let shares = [(0, 2), (2, 1), (3, 2)].map(|(index, width)| LoadShare { index, width, of: 5 });
            let generators =
                [vec![shares[0], shares[2]], vec![shares[1]]].map(|own| Sequences::new(positions.clone(), own));
            std::thread::scope(|scope| {
                let threads = [(0, 3 * ROWS), (0, ROWS), (1, ROWS)].map(|(generator, rows)| {
                    let cursor = generators[generator].cursor("id", usize::MAX);
                    scope.spawn(move || take(&cursor, rows))
                });
                threads.into_iter().for_each(|thread| all.extend(thread.join().unwrap()));
            });
            generators.iter().for_each(|sequences| _ = positions.advance_to(&sequences.reached()));
        }
        assert_eq!(BTreeSet::from_iter(&all).len(), 15 * ROWS);
        assert!(positions.of("id") < 15 * ROWS as u64 * 1001 / 1000, "{positions:?}");
    }
}
