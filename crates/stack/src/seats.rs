//! Deals seats, which are lists of CPUs, out to workers.

use std::slice;

use corewise_model::cpus::CpuList;

/// The seats of each worker, given where each is now. No seat is left empty, so workers that are too few get several.
/// Otherwise no seat has two workers more than another, and as few as possible are moved.
pub fn deal<'a>(present: &[Option<&CpuList>], seats: &'a [CpuList]) -> Vec<&'a [CpuList]> {
    let workers = present.len();
    if seats.is_empty() {
        return Vec::new();
    }
    if workers < seats.len() {
        let bound = |worker: usize| worker * seats.len() / workers;
        return (0..workers).map(|worker| &seats[bound(worker)..bound(worker + 1)]).collect();
    }
    let (least, mut spare, mut taken) = (workers / seats.len(), workers % seats.len(), vec![0; seats.len()]);
    let stay = |cpus: &Option<&CpuList>| {
        let seat = seats.iter().position(|seat| Some(seat) == *cpus).filter(|&seat| taken[seat] <= least)?;
        spare = spare.checked_sub(usize::from(taken[seat] == least))?;
        taken[seat] += 1;
        Some(seat)
    };
    let staying: Vec<_> = present.iter().map(stay).collect();
    let mut emptiest = || {
        let seat = (0..seats.len()).min_by_key(|&seat| taken[seat]).unwrap_or_default();
        taken[seat] += 1;
        seat
    };
    staying.into_iter().map(|seat| slice::from_ref(&seats[seat.unwrap_or_else(&mut emptiest)])).collect()
}

pub fn cpus(seats: &[CpuList]) -> CpuList {
    seats.iter().flat_map(|seat| seat.iter().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A worker's present seat is a list of CPUs, or `-`.
    fn dealt(present: &str, seats: &str) -> String {
        let seats: Vec<CpuList> = seats.split(' ').map(|seat| seat.parse().unwrap()).collect();
        let present: Vec<Option<CpuList>> = present.split(' ').map(|seat| seat.parse().ok()).collect();
        let shares = deal(&present.iter().map(Option::as_ref).collect::<Vec<_>>(), &seats);
        shares.into_iter().map(|share| cpus(share).to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn workers_take_seats_in_turn_and_too_few_cover_them_all() {
        assert_eq!(dealt("- - - - -", "0,8 1,9"), "0,8 1,9 0,8 1,9 0,8");
        assert_eq!(dealt("- -", "0 1 2 3 4"), "0-1 2-4");
        assert_eq!(dealt("3", "2 3"), "2-3");
    }

    #[test]
    fn a_new_worker_fills_the_gap_and_others_move_only_to_even_things_out() {
        assert_eq!(dealt("0 2 0 1 2 -", "0 1 2"), "0 2 0 1 2 1");
        assert_eq!(dealt("1 1 1", "0 1"), "1 1 0");
        assert_eq!(dealt("0 0 1 1", "0 1 2"), "0 0 1 2");
    }
}
