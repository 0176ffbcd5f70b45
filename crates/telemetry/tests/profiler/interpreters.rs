//! Python and PHP stacks, with three workers on one CPU. Shares are held to about four standard deviations.

use corewise_model::profile::{CodeLayer, Runtime, SourcePlace};
use corewise_model::telemetry::ThreadState;

use crate::rig::{Profiled, Subject};

/// Writes `source` to `file`, and runs `command` on one CPU.
fn start(file: &str, source: &str, command: &str) -> Subject {
    let cpu = corewise_sys::affinity::allowed().unwrap()[0];
    Subject::start("app", &format!("cat >{file} <<'END'\n{source}\nEND\nexec taskset -c {cpu} sh -c '{command}'"))
}

/// `line` is where `price` is defined.
#[track_caller]
fn assert_shop(profiled: &Profiled, runtime: Runtime, file: &str, price: &str, line: u32) {
    profiled.has(&format!("app;top level of {file};serve;total;{price}"), 0.1..=0.38).has(";serve;render", 0.55..=0.88);
    let samples = profiled.profile.samples() as f64;
    assert!((0.7..1.4).contains(&(samples / 99.0 / profiled.cpu_seconds)), "{samples} in {} s", profiled.cpu_seconds);
    let frame = profiled.profile.frames.iter().find(|frame| frame.name() == price).unwrap();
    let place = SourcePlace { runtime, file: Some(file.to_owned()), line: Some(line) };
    assert_eq!((frame.layer, &frame.source), (CodeLayer::Application, &Some(place)));
    let sleeps = profiled.waits.iter().filter(|wait| wait.state == ThreadState::Sleep);
    let commonest = sleeps.max_by_key(|wait| wait.samples).and_then(|wait| wait.function.as_ref());
    assert_eq!(commonest.map(|frame| frame.name()).as_deref(), Some("fetch"), "{:?}", profiled.waits);
}

/// `COREWISE_TEST_PYTHON` and `COREWISE_TEST_PHP` name other versions to test.
fn program(variable: &str, default: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| default.to_owned())
}

#[test]
#[ignore = "needs root, util-linux and python3"]
fn python_functions_have_their_shares_and_places_in_a_pid_namespace() {
    let command = format!("exec unshare --pid --fork {} shop.py", program("COREWISE_TEST_PYTHON", "/usr/bin/python3"));
    let profiled = start("shop.py", include_str!("shop.py"), &command).profile(2.0);
    assert_shop(&profiled, Runtime::Python, "shop.py", "Cart.price", 8);
}

#[test]
#[ignore = "needs root, util-linux and php"]
fn php_functions_have_their_shares_and_places() {
    let worker = format!("{} -n shop.php", program("COREWISE_TEST_PHP", "php"));
    let profiled = start("shop.php", include_str!("shop.php"), &format!("{worker} & {worker} & {worker}")).profile(2.0);
    assert_shop(&profiled, Runtime::Php, "shop.php", "Cart::price", 9);
}

#[test]
#[ignore = "needs root, util-linux and python3"]
fn interpreters_that_end_before_they_are_read_keep_their_samples() {
    let profiled =
        start("short.py", "sum(range(10000))", "echo; while :; do /usr/bin/python3 -S short.py; done").profile(0.7);
    let samples = profiled.profile.samples() as f64;
    assert!(samples > 0.5 * 99.0 * profiled.cpu_seconds, "{samples} in {} s", profiled.cpu_seconds);
}

#[test]
#[ignore = "needs root and util-linux"]
fn an_unknown_version_is_refused_with_a_doubt() {
    let source = "#include <stdio.h>\nconst long Py_Version = 0x036300f0; long _PyRuntime[99], PyCode_Type;\n\
                  void PyEval_EvalCode(void) { for (;;); }\nint main(void) { puts(\"\"); fflush(0); PyEval_EvalCode(); }";
    let profiled = start("future.c", source, "cc -rdynamic -o future future.c && exec ./future").profile(0.3);
    assert!(profiled.has(";main;PyEval_EvalCode", 0.8..=1.0).doubt("interpreter_unread").contains("Python 3.99"));
}
