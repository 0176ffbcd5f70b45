//! Profiles. Shares are held to about four standard deviations of their samples.

use corewise_host::TierProcesses;
use corewise_model::profile::CostUnit;
use corewise_model::reading::Reading;
use corewise_model::trial::Instrument;

use crate::rig::{BUILD, Subject, as_nobody, observe};

#[test]
#[ignore = "needs root"]
fn shares_callers_and_total_time_are_those_of_the_work_done() {
    let _stranger = Subject::doing("time");
    let profiled = Subject::doing("serve").profile(2.0);
    profiled.has(";main;serve;heavy", 0.62..=0.88).has(";main;serve;light", 0.12..=0.38).has("app;_start;", 0.98..=1.0);
    profiled.has("ask_the_time", 0.0..=0.0);
    let samples = profiled.profile.samples() as f64;
    assert!((0.7..1.4).contains(&(samples / 99.0 / profiled.cpu_seconds)), "{samples} in {} s", profiled.cpu_seconds);
    assert!(profiled.profile.unit == CostUnit::Cycles || (profiled.profile.period * 99.0 - 1e9).abs() < 100.0);
    assert!(profiled.doubts.iter().all(|doubt| doubt.code.as_str() == "lost_samples"), "{:?}", profiled.doubts);
}

#[test]
#[ignore = "needs root"]
fn a_stripped_function_is_credited_to_its_file_and_not_to_its_neighbour() {
    let profiled = Subject::start("app", &format!("{BUILD} -s; exec ./subject serve")).profile(1.0);
    profiled.has(";serve;[subject]", 0.55..=0.95).has(";serve;light", 0.05..=0.45);
    assert!(profiled.doubt("missing_symbols").contains("without symbols: subject"));
}

#[test]
#[ignore = "needs root"]
fn a_program_with_only_a_compressed_debug_frame_is_unwound_as_go_is() {
    let build =
        format!("{BUILD} -g -gz -fno-asynchronous-unwind-tables; objcopy -R .eh_frame -R .eh_frame_hdr subject");
    Subject::start("app", &format!("{build}; exec ./subject serve")).profile(0.4).has(";main;serve;", 0.9..=1.0);
}

#[test]
#[ignore = "needs root and util-linux"]
fn a_container_s_files_and_debug_symbols_are_found_in_its_own_mounts() {
    let inside = "mount -t tmpfs none box; mount -t tmpfs none /usr/lib/debug; strip -o box/server subject; \
                  path=/usr/lib/debug/.build-id/$(readelf -n subject | sed -n \"s|.*Build ID: \\(..\\)|\\1/|p\").debug; \
                  mkdir -p ${path%/*}; objcopy --only-keep-debug subject $path; exec box/server serve";
    let script = format!("{BUILD}; mkdir box; cp /bin/true box/server; exec unshare --mount sh -ec '{inside}'");
    Subject::start("app", &script).profile(0.5).has(";main;serve;heavy", 0.45..=1.0);
}

#[test]
#[ignore = "needs root"]
fn a_program_that_was_replaced_on_disk_keeps_its_names() {
    let mut subject = Subject::doing("serve");
    std::fs::rename(subject.folder.path().join("subject.c"), subject.folder.path().join("subject")).unwrap();
    subject.profile(0.5).has(";main;serve;heavy", 0.45..=1.0);
}

#[test]
#[ignore = "needs root"]
fn processes_that_live_for_milliseconds_are_followed() {
    let profiled = Subject::doing("spawn").profile(1.0);
    profiled.has(";main;serve;", 0.4..=1.0).has("[unknown]", 0.0..=0.05);
    assert!(profiled.profile.samples() as f64 > 60.0 * profiled.cpu_seconds, "{profiled:?}");
    assert!(profiled.profile.forks["app"] > 5, "{profiled:?}");
}

#[test]
#[ignore = "needs root"]
fn a_chain_leads_out_of_the_vdso() {
    Subject::doing("time").profile(0.3).has(";main;ask_the_time", 0.9..=1.0);
}

#[test]
#[ignore = "needs root and node"]
fn compiled_javascript_is_named_by_its_perf_map_or_else_doubted() {
    let program = "function price(n) { let sum = 0; for (let i = 0; i < n; i++) sum = (sum * 31 + i) | 0; return sum } \
                   for (let round = 0; ; round++) { globalThis.kept = price(1e6); \
                   if (round == 50) require('fs').writeSync(1, 'ready\\\\n') }";
    let mut mapped =
        Subject::start("node", &format!("exec node --no-turbo-inlining --perf-basic-prof -e \"{program}\""));
    let profiled = mapped.profile(0.4);
    std::fs::remove_file(format!("/tmp/perf-{}.map", mapped.process.id())).unwrap();
    profiled.has(";price", 0.7..=1.0).has("node::Start", 0.7..=1.0);
    drop(mapped);
    let profiled = Subject::start("node", &format!("exec node -e \"{program}\"")).profile(0.4);
    assert!(profiled.has("[jit]", 0.7..=1.0).doubt("jit_code_unnamed").contains("--perf-basic-prof"));
}

#[test]
#[ignore = "needs root"]
fn records_that_overflow_the_buffer_are_a_doubt() {
    let folders = format!("{}/", "a".repeat(250)).repeat(14);
    let script = format!("{BUILD}; mkdir -p {folders}; cp subject {folders}; exec ./subject map {folders}subject");
    assert!(Subject::start("app", &script).profile(0.4).doubt("lost_samples").contains("% of its samples"));
}

fn paranoid_level() -> i32 {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap()
}

#[test]
#[ignore = "needs root"]
fn without_privilege_a_large_pool_is_sampled_as_far_as_allowed() {
    as_nobody(|| {
        let mut pool = Subject::doing("pool");
        if paranoid_level() > 2 {
            let (_, doubts) = observe(&Instrument::Profiler, &[pool.watch.clone()], || {});
            return assert!(doubts[0].message.contains("sysctl kernel.perf_event_paranoid=1"), "{doubts:?}");
        }
        // Only the workers that start after the profiler do any work.
        let profiled = pool.profile_after(1.0, Subject::ask);
        profiled.has(";main;serve;heavy", 0.35..=1.0);
        assert_eq!(profiled.profile.with_kernel, paranoid_level() < 2);
        assert!(
            profiled.profile.with_kernel
                || profiled.doubt("kernel_not_observed").contains("kernel.perf_event_paranoid=1")
        );
    });
}

#[test]
#[ignore = "needs root"]
fn another_user_s_server_is_refused_with_the_capability_needed() {
    let subject = Subject::doing("serve");
    let tiers = [subject.watch.clone()];
    let (measured, doubts) = as_nobody(|| observe(&Instrument::Profiler, &tiers, || {}));
    assert!(matches!(measured.profile, Some(Reading::Unavailable(_))));
    assert!(
        doubts[0].code.as_str() == "profile_unavailable"
            && (paranoid_level() < 1 || doubts[0].message.contains("CAP_")),
        "{doubts:?}"
    );
}

#[test]
fn a_server_that_is_not_watched_has_no_profile() {
    let (measured, doubts) =
        observe(&Instrument::Profiler, &[TierProcesses::unavailable("server", "it is elsewhere")], || {});
    assert!(matches!(measured.profile, Some(Reading::Unavailable(_))));
    assert!(
        doubts[0].code.as_str() == "profile_unavailable" && doubts[0].message.contains("--pid or --cgroup"),
        "{doubts:?}"
    );
}
