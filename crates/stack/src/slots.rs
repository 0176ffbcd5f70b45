//! Assigns workers to slots. A slot is a set of CPUs that workers are pinned to.

use std::slice;

use corewise_model::cpus::CpuList;

/// The slots of each worker, given its current affinity. No slot is left empty, so too few workers get several each.
/// Otherwise the slots' worker counts differ by at most one, and as few workers as possible move.
pub fn assign<'a>(present: &[Option<&CpuList>], slots: &'a [CpuList]) -> Vec<&'a [CpuList]> {
    let workers = present.len();
    if slots.is_empty() {
        return Vec::new();
    }
    if workers < slots.len() {
        let bound = |worker: usize| worker * slots.len() / workers;
        return (0..workers).map(|worker| &slots[bound(worker)..bound(worker + 1)]).collect();
    }
    let (min, mut spare, mut taken) = (workers / slots.len(), workers % slots.len(), vec![0; slots.len()]);
    let stay = |cpus: &Option<&CpuList>| {
        let slot = slots.iter().position(|slot| Some(slot) == *cpus).filter(|&slot| taken[slot] <= min)?;
        spare = spare.checked_sub(usize::from(taken[slot] == min))?;
        taken[slot] += 1;
        Some(slot)
    };
    let staying: Vec<_> = present.iter().map(stay).collect();
    let mut emptiest = || {
        let slot = (0..slots.len()).min_by_key(|&slot| taken[slot]).unwrap_or_default();
        taken[slot] += 1;
        slot
    };
    staying.into_iter().map(|slot| slice::from_ref(&slots[slot.unwrap_or_else(&mut emptiest)])).collect()
}

pub fn cpus(slots: &[CpuList]) -> CpuList {
    slots.iter().flat_map(|slot| slot.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A worker's current slot is a CPU list, or `-`.
    fn assigned(present: &str, slots: &str) -> String {
        let slots: Vec<CpuList> = slots.split(' ').map(|slot| slot.parse().unwrap()).collect();
        let present: Vec<Option<CpuList>> = present.split(' ').map(|slot| slot.parse().ok()).collect();
        let shares = assign(&present.iter().map(Option::as_ref).collect::<Vec<_>>(), &slots);
        shares.into_iter().map(|share| cpus(share).to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn workers_take_slots_round_robin_and_too_few_cover_them_all() {
        assert_eq!(assigned("- - - - -", "0,8 1,9"), "0,8 1,9 0,8 1,9 0,8");
        assert_eq!(assigned("- -", "0 1 2 3 4"), "0-1 2-4");
        assert_eq!(assigned("3", "2 3"), "2-3");
    }

    #[test]
    fn a_new_worker_fills_the_gap_and_others_move_only_to_even_things_out() {
        assert_eq!(assigned("0 2 0 1 2 -", "0 1 2"), "0 2 0 1 2 1");
        assert_eq!(assigned("1 1 1", "0 1"), "1 1 0");
        assert_eq!(assigned("0 0 1 1", "0 1 2"), "0 0 1 2");
    }
}
