//! The profiler on the distribution's nginx, which is stripped and has no frame pointers, against perf.

use std::collections::BTreeMap;

use corewise_host::TierProcesses;
use corewise_model::measurement::Measurement;
use corewise_model::profile::CodeLayer;
use corewise_model::reading::Reading;
use corewise_model::trial::Instrument;
use corewise_telemetry::profiler::AttachedInstrument;

use crate::nginx::Nginx;
use crate::support::{Finished, TestDir};

#[test]
#[ignore = "needs nginx, perf and root"]
fn nginx_s_kernel_samples_reach_its_functions_and_agree_with_perf() {
    let dir = TestDir::exclusive();
    let nginx = Nginx::start(&dir, "server { LISTEN; }");
    let pid = dir.read("pid").trim().parse().unwrap();
    let mut attached =
        AttachedInstrument::new(&Instrument::Profiler, &[TierProcesses::processes("nginx", &[pid]).unwrap()]);
    attached.start();
    let load = format!("\"$COREWISE\" load http://127.0.0.1:{}/index.html -c 32 -d 5s -t 1", nginx.port);
    Finished::from(dir.shell(&format!("perf record -q -N -F 997 -o perf.data -p {pid} -- {load}"))).exits(0);
    attached.stop();
    let mut measured = Measurement::default();
    let doubts = attached.finish(&mut measured);
    let Some(Reading::Value(profile)) = &measured.profile else { panic!("{doubts:?}") };

    let (mut in_kernel, mut reached, mut ours) = (0, 0, BTreeMap::<String, f64>::new());
    for (_, frames, samples) in profile.stacks() {
        let innermost = frames.last().unwrap();
        *ours.entry(innermost.name()).or_default() += samples as f64;
        if innermost.layer == CodeLayer::Kernel {
            let is_nginx =
                frames.iter().any(|frame| frame.is_application_function() && frame.name().starts_with("ngx_"));
            (in_kernel, reached) = (in_kernel + samples, reached + samples * u64::from(is_nginx));
        }
    }
    assert!(in_kernel > 20 && reached * 100 >= in_kernel * 95, "{reached} of {in_kernel}:\n{}", profile.folded());

    let report = Finished::from(dir.shell("perf report -q -i perf.data --stdio --fields overhead,sym")).exits(0).out;
    let named = report.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // Samples after a context switch depend on each sampler's timer, and a busy machine has many switches.
        [_, _, name, ..] if name.starts_with("finish_task_switch") => None,
        // The C library's functions have several names each, and perf picks another.
        [share, layer, name, ..] if layer == "[k]" || name.starts_with("ngx_") => {
            Some((name, share.strip_suffix('%')?.parse::<f64>().ok()?))
        }
        _ => None,
    });
    let samples = profile.samples() as f64;
    let pairs: Vec<_> = named
        .take(20)
        .map(|(name, percent)| (name, percent / 100.0 * samples, ours.get(name).copied().unwrap_or(0.0)))
        .collect();
    let close = |expected: f64, seen: f64| (seen - expected).abs() < 5.0 * expected.sqrt() + 3.0;
    assert!(pairs.len() == 20 && pairs.iter().all(|&(_, expected, seen)| close(expected, seen)), "{pairs:.1?}");
    assert!(close(pairs.iter().map(|pair| pair.1).sum(), pairs.iter().map(|pair| pair.2).sum()), "{pairs:.1?}");
}
