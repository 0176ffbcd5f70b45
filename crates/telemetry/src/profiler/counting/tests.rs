//! Events and passes on fake hosts in a folder. The kernel's software clock stands in for their uncore counters.

use std::fs;

use corewise_model::counters::CounterScope;
use tempfile::TempDir;

use super::pmu::EventCode;
use super::*;

fn host() -> (TempDir, Catalogue) {
    let clock = |unit| [("type", "1"), ("cpumask", "0"), ("format/event", "config:0-7")].map(|file| (unit, file));
    let cpu = [
        ("type", "4"),
        ("caps/pmu_name", "skylake"),
        ("format/event", "config:0-7,32-35"),
        ("format/umask", "config:8-15"),
        ("format/edge", "config:18"),
        ("format/ldlat", "config1:0-15"),
        ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ];
    let reads = ["uncore_imc_0", "uncore_imc_1"].map(|unit| (unit, ("events/cas_count_read", "event=0x00")));
    let twice = ("uncore_imc_free_running_0", ("events/data_read", "event=0x00"));
    let devices = ["uncore_imc_0", "uncore_imc_1", "uncore_imc_free_running_0"].into_iter().flat_map(clock);
    host_of("", cpu.map(|file| ("cpu", file)).into_iter().chain(devices).chain(reads).chain([twice]))
}

/// Each file is given with its unit, its name and its text.
fn host_of<'a>(cpuinfo: &str, files: impl IntoIterator<Item = (&'a str, (&'a str, &'a str))>) -> (TempDir, Catalogue) {
    let folder = TempDir::new().unwrap();
    for (unit, (file, text)) in files {
        let path = folder.path().join(unit).join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    let catalogue = Catalogue::at(folder.path(), cpuinfo);
    (folder, catalogue)
}

/// The type and config of an event on these CPUs, or why it has none.
fn code(host: &Catalogue, name: &str, cpus: &str) -> Result<(u32, u64), String> {
    match host.source(name, &cpus.parse().unwrap()).unwrap() {
        EventSource::Threads(code) => Ok((code.kind, code.configs[0])),
        EventSource::Absent(reason) => Err(reason),
        devices => panic!("{devices:?}"),
    }
}

#[test]
fn zen_2_to_5_count_loads_from_local_and_remote_memory() {
    let (zen_1, genoa, bergamo, turin, zen_6) = ((23, 1), (25, 17), (25, 160), (26, 2), (26, 80));
    for (family, model) in [zen_1, (23, 49), (25, 1), genoa, bergamo, turin, zen_6] {
        let cpuinfo =
            format!("vendor_id\t: AuthenticAMD\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: EPYC");
        let (_folder, host) = host_of(&cpuinfo, [("cpu", ("type", "4"))]);
        let is_known = ![zen_1, zen_6].contains(&(family, model));
        assert_eq!(code(&host, REMOTE_LOADS, "0") == Ok((4, 0x4043)), is_known, "{family} {model}");
    }
}

#[test]
fn granite_rapids_counts_memory_stalls_and_both_halves_of_each_channel() {
    let controller = [
        ("type", "20"),
        ("cpumask", "0"),
        ("format/event", "config:0-7"),
        ("events/cas_count_read_sch0", "event=0x05"),
        ("events/cas_count_read_sch1", "event=0x06"),
    ];
    let cpu = [("cpu", ("type", "4")), ("cpu", ("caps/pmu_name", "granite_rapids"))];
    let (_folder, host) = host_of("", controller.map(|file| ("uncore_imc_0", file)).into_iter().chain(cpu));
    assert_eq!(code(&host, MEMORY_STALLS, "0"), Ok((4, 0x0600_06a3)));
    let Ok(EventSource::Devices(devices)) = host.source(MEMORY_READ, &CpuList::default()) else { panic!() };
    assert_eq!(
        Vec::from_iter(devices.iter().map(|device| device.code)),
        [EventCode::new(20, 5), EventCode::new(20, 6)]
    );
}

#[test]
fn on_arm_cache_misses_are_those_of_the_last_level_or_are_withheld() {
    let files =
        [("type", "8"), ("cpus", "0-63"), ("format/event", "config:0-15"), ("events/ll_cache_miss_rd", "event=0x0037")];
    let (_folder, host) = host_of("", files.map(|file| ("armv8_pmuv3_0", file)));
    assert_eq!([CACHE_MISSES, CYCLES].map(|name| code(&host, name, "0-3")), [Ok((8, 0x37)), Ok((0, 0))]);
    assert!(code(&host, CACHE_REFERENCES, "0").unwrap_err().contains("lacks ll_cache_rd"));
}

#[test]
fn a_hybrid_cpu_counts_on_the_unit_of_the_servers_cores() {
    let units = [("cpu_core", "4", "0-11"), ("cpu_atom", "10", "12-19")];
    let files = units.iter().flat_map(|&(unit, kind, cpus)| [(unit, ("type", kind)), (unit, ("cpus", cpus))]);
    let (_folder, host) = host_of("", files);
    assert_eq!(code(&host, INSTRUCTIONS, "0-3"), Ok((0, 4 << 32 | 1)));
    assert_eq!(code(&host, TLB_LOADS, "12-13"), Ok((3, 10 << 32 | 3)));
    assert_eq!(code(&host, "r00c0", "12"), Ok((10, 0xc0)));
    assert!(code(&host, CYCLES, "11-12").unwrap_err().contains("two kinds of core"));
    assert_eq!(code(&host, "page-faults", "11-12"), Ok((1, 2)));
}

#[test]
fn events_are_encoded_as_the_unit_lays_them_out() {
    let (_folder, host) = host();
    for (name, kind, configs) in [
        ("dTLB-load-misses", 3, [0x1_0003, 0, 0]),
        ("r06a3", 4, [0x06a3, 0, 0]),
        ("stalled-cycles-branch", 4, [0x010d, 0, 0]),
        ("cpu/event=0x1C2, umask=4,edge/", 4, [0x1_0004_04c2, 0, 0]),
        ("cpu/mem-loads,ldlat=30/", 4, [0x01cd, 30, 0]),
        ("cpu/config=0x11/", 4, [0x11, 0, 0]),
    ] {
        assert_eq!(
            host.source(name, &CpuList::default()),
            Ok(EventSource::Threads(EventCode { kind, configs })),
            "{name}"
        );
    }
    for name in [REORDER_STALLS, INTERCONNECT, "arm_cmn_0/type=5/"] {
        assert!(matches!(host.source(name, &CpuList::default()), Ok(EventSource::Absent(_))), "{name}");
    }
}

#[test]
fn a_bad_event_is_refused_with_its_cause() {
    let (_folder, host) = host();
    for (name, cause) in [
        ("cache-mises", "did you mean 'cache-misses'?"),
        ("", "unknown event ''"),
        ("rzz", "a raw event is written"),
        ("cpu/umsk=1/", "cpu/umsk=1/: unknown term 'umsk'; did you mean 'umask'?"),
        ("cpu/umask=0x100/", "does not fit umask"),
        ("cpu/event=a3/", "'a3' is not a number"),
        ("cpu/../type/", "unknown term"),
        ("cpus/event=1/", "did you mean 'cpu'?"),
    ] {
        let error = host.source(name, &CpuList::default()).unwrap_err().0;
        assert!(error.contains(cause), "{name}: {error}");
    }
    assert!(passes(&vec!["r01".to_owned(); 33]).unwrap_err().0.contains("too many"));
}

#[test]
fn a_pass_takes_two_counted_events_and_the_rest_cost_no_trial() {
    let extra = ["r01", " r02", "r01", CYCLES].map(str::to_owned);
    let counted = |event: &str| !event.starts_with("node") && (!SINGLES.contains(&event) || event == MEMORY_STALLS);
    let passes = arrange(&extra, counted);
    assert_eq!(passes[0][..4], [CYCLES, INSTRUCTIONS, LOCAL_LOADS, REMOTE_LOADS]);
    assert_eq!(passes[1], [CACHE_REFERENCES, CACHE_MISSES]);
    assert_eq!(passes[4..], [vec![MEMORY_STALLS, "r01"], vec!["r02"]]);
    assert_eq!(arrange(&[], |_| false), [[CYCLES]]);
    assert_eq!(arrange(&extra, |event| event == "r02"), [["r02", CYCLES, "r01"]]);
}

#[test]
#[ignore = "needs root"]
fn each_memory_controller_is_read_once_and_in_bytes() {
    let (_folder, host) = host();
    let counting = EventCounter::reading(CounterGroups::open(&host, &[MEMORY_READ.to_owned()], &[]).unwrap()).unwrap();
    let began = Instant::now();
    counting.mark();
    thread::sleep(Duration::from_millis(1300));
    counting.mark();
    let at_most = began.elapsed().as_secs_f64();
    let (CounterReadings { times, series }, _) = counting.finish().unwrap();
    let scopes = ["uncore_imc_0 at CPU 0", "uncore_imc_1 at CPU 0"].map(|name| CounterScope::Device(name.to_owned()));
    assert_eq!(Vec::from_iter(series.iter().map(|series| series.scope.clone())), scopes);
    let Reading::Value(counts) = &series[0].counts else { panic!("{series:?}") };
    assert!(counts.len() == times.len() && times.is_sorted(), "{times:?} {counts:?}");
    let seconds = (counts[counts.len() - 1] - counts[0]) as f64 / 64e9;
    assert!((1.29..at_most * 1.01).contains(&seconds), "{seconds}");
}
