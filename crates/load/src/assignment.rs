//! Divides a trial's load among the event loops of all the generators.

use corewise_model::load::Load;
use corewise_model::units::Count;
use corewise_workload::schedule::LoadShare;
use corewise_workload::{Traffic, Workload};
use serde::{Deserialize, Serialize};

use crate::options::GeneratorOptions;
use crate::pool::max_connections;

/// The fastest event loop gets this many slots of the load, which is as precisely as speeds are known.
const MAX_SLOTS: f64 = 8.0;
/// The most event loops that share a CPU in order to have more descriptor tables.
const MAX_LOOPS_PER_CPU: usize = 16;

/// The resources of one generator host.
#[derive(Clone, Debug, PartialEq)]
pub struct GeneratorResources {
    /// The CPU of each loop.
    pub cpus: Vec<usize>,
    /// The speed of each loop, in any unit that is the same for all generators.
    pub speed: f64,
    /// The host's limit on open descriptors.
    pub descriptors: u64,
    /// Whether its loops have their CPUs to themselves.
    pub has_dedicated_cpus: bool,
}

/// Where one event loop runs, and its share of the load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoopAssignment {
    pub cpu: usize,
    #[serde(rename = "part")]
    pub share: LoadShare,
    /// Whether it may busy-wait instead of sleeping.
    pub may_spin: bool,
}

/// The event loops of each generator. One may get none if there are fewer connections than loops.
pub fn assign_loops(
    generators: &[GeneratorResources],
    load: Load,
    is_one_loop_enough: bool,
    workload: &Workload,
    options: &GeneratorOptions,
) -> Vec<Vec<LoopAssignment>> {
    let (connections, mut generators) = (connections_held(load, workload), generators.to_vec());
    if is_one_loop_enough {
        let in_first_loops: usize = generators.iter().map(connections_per_loop).sum();
        let needed = connections.div_ceil(in_first_loops.max(1)).max(1);
        generators.iter_mut().for_each(|generator| generator.cpus.truncate(needed));
    }
    let number = |Count(count)| count as usize;
    let cap = options.connection_cap.map_or(usize::MAX, number);
    let max_loops = match load {
        Load::OneOfEach => 1,
        Load::Connections(count) => number(count),
        Load::Users(count) => number(count).min(cap),
        Load::Rate(_) | Load::Visits(_) | Load::Speed(_) => cap,
    };
    let loops_per_cpu = loops_per_cpu(&generators, connections);
    // The first loop of every generator comes before the second of any.
    let placements = generators.iter().enumerate().flat_map(|(generator, GeneratorResources { cpus, .. })| {
        cpus.iter().cycle().take(cpus.len() * loops_per_cpu).enumerate().map(move |(rank, &cpu)| (rank, generator, cpu))
    });
    let mut placements: Vec<_> = placements.collect();
    placements.sort_by(|a, b| a.0.cmp(&b.0).then(generators[b.1].speed.total_cmp(&generators[a.1].speed)));
    placements.truncate(max_loops);

    let fastest = generators.iter().map(|generator| generator.speed).fold(0.0, f64::max);
    let width = |generator: usize| ((MAX_SLOTS * generators[generator].speed / fastest).round() as usize).max(1);
    let mut shares = consecutive_shares(placements.iter().map(|placement| width(placement.1)).collect());
    // Fall back to equal shares if a loop would get no connection, or if connections have several streams.
    let has_streams = matches!(load, Load::Connections(_)) && options.streams.is_some();
    let starves = max_loops < usize::MAX && shares.iter().any(|share| share.share(max_loops) == 0);
    if has_streams || starves || shares.iter().all(|share| share.width == shares[0].width) {
        shares = consecutive_shares(vec![1; placements.len()]);
    }
    let mut loops = vec![Vec::new(); generators.len()];
    for ((_, generator, cpu), share) in placements.into_iter().zip(shares) {
        let may_spin = generators[generator].has_dedicated_cpus && loops_per_cpu == 1 && load.is_paced();
        loops[generator].push(LoopAssignment { cpu, share, may_spin });
    }
    loops
}

fn consecutive_shares(widths: Vec<usize>) -> Vec<LoadShare> {
    let (of, mut next) = (widths.iter().sum(), 0);
    let share = |width| {
        next += width;
        LoadShare { index: next - width, width, of }
    };
    widths.into_iter().map(share).collect()
}

/// The connections that the load keeps open however fast the server is.
fn connections_held(load: Load, workload: &Workload) -> usize {
    match (load, &workload.traffic) {
        (Load::Users(Count(users)), Traffic::Visits(visits)) => users as usize * visits.connections,
        (Load::Rate(rate), _) => (rate.0 * workload.streams.hold.unwrap_or_default().as_secs_f64()) as usize,
        _ => 0,
    }
}

/// The local ports in use: by open connections, and by those closed within the 1 to 2 s before loopback reuses a port.
pub fn ports_held(load: Load, workload: &Workload) -> usize {
    let (scale, level) = (workload.scale(), load.level().map_or(0.0, |(level, _)| level));
    let requests = if let Load::Rate(rate) = load { rate.0 } else { level * scale.requests_per_level };
    let held = match (&workload.traffic, load) {
        (Traffic::Visits(visits), Load::Visits(rate)) => {
            rate.0 * visits.connections as f64 * (scale.think_cycle.as_secs_f64() + 2.0)
        }
        // At worst, each recorded client makes only one request.
        (Traffic::Recorded(_), _) => 2.0 * requests,
        _ if let Some(hold) = workload.streams.hold => (hold.as_secs_f64() + 2.0) * requests,
        _ if workload.template.new_connection => 2.0 * requests,
        _ => 0.0,
    };
    connections_held(load, workload).max(held as usize)
}

fn connections_per_loop(host: &GeneratorResources) -> usize {
    max_connections(host.descriptors.min(1 << 30))
}

/// How many event loops each CPU needs to hold the connections, given that each loop has its own descriptor table.
fn loops_per_cpu(generators: &[GeneratorResources], connections: usize) -> usize {
    let capacity = |host: &GeneratorResources| host.cpus.len() * connections_per_loop(host);
    connections.div_ceil(generators.iter().map(capacity).sum::<usize>().max(1)).clamp(1, MAX_LOOPS_PER_CPU)
}

#[cfg(test)]
mod tests {
    use corewise_model::units::{Rate, Span};
    use corewise_workload::Visits;
    use corewise_workload::browsing::Browsing;

    use super::*;

    fn generator(loops: usize, strength: f64) -> GeneratorResources {
        GeneratorResources { cpus: (0..loops).collect(), speed: strength, descriptors: 1035, has_dedicated_cpus: true }
    }

    /// Each loop's share of `total`, generator by generator.
    fn shares(generators: &[GeneratorResources], load: Load, total: usize) -> Vec<Vec<usize>> {
        let visits = Visits::new(Browsing::Static(Default::default()), true);
        let loops = assign_loops(
            generators,
            load,
            false,
            &Workload::new(Traffic::Visits(visits), Span::default()),
            &GeneratorOptions::default(),
        );
        let shares = || loops.iter().flatten().map(|assignment| assignment.share);
        assert!((0..100).all(|client| shares().filter(|share| share.owns(client)).count() == 1));
        loops.iter().map(|loops| loops.iter().map(|assignment| assignment.share.share(total)).collect()).collect()
    }

    #[test]
    fn load_goes_by_the_number_of_loops_and_their_speed() {
        let rate = Load::Rate(Rate(1.0));
        assert_eq!(shares(&[generator(2, 1.0), generator(1, 1.0)], rate, 300), [vec![100, 100], vec![100]]);
        assert_eq!(shares(&[generator(1, 0.5), generator(2, 1.0)], rate, 500), [vec![100], vec![200, 200]]);
    }

    #[test]
    fn few_connections_are_spread_over_the_generators_and_leave_no_loop_empty() {
        let generators = [generator(4, 1.0), generator(4, 0.1), generator(4, 1.0)];
        assert_eq!(shares(&generators, Load::Connections(Count(4)), 4), [vec![1, 1], vec![1], vec![1]]);
        assert_eq!(shares(&generators, Load::OneOfEach, 1), [vec![1], vec![], vec![]]);
    }

    #[test]
    fn where_one_loop_is_enough_only_descriptors_add_more() {
        let visits = Traffic::Visits(Visits::new(Browsing::Static(Default::default()), true));
        let (generators, workload) = ([generator(4, 1.0)], Workload::new(visits, Span::default()));
        let loops = |users| assign_loops(&generators, Load::Users(Count(users)), true, &workload, &Default::default());
        assert_eq!([500, 501, 4000].map(|users| loops(users)[0].len()), [1, 2, 8]);
    }

    #[test]
    fn users_get_as_many_loops_as_their_descriptors_need() {
        assert_eq!(shares(&[generator(1, 1.0)], Load::Users(Count(500)), 500), [[500]]);
        assert_eq!(shares(&[generator(1, 1.0)], Load::Users(Count(1200)), 1200), [[400, 400, 400]]);
    }
}
