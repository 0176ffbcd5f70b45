//! `explain` names a costly function that is planted three calls deep in a Node.js, a Java and a Go server.

use corewise_model::profile::{CpuProfile, Runtime, SourcePlace, StackFrame};
use corewise_model::reading::Reading;
use corewise_model::trial::{Instrument, TrialPurpose};

use crate::support::{Finished, TestDir};

/// A planted server, whose functions have the same names in each language but for a prefix.
struct Shop {
    runtime: Runtime,
    prefix: &'static str,
    /// The end of the path of `priceItems`, and its line.
    place: (&'static str, u32),
    /// A function of the framework that is above the handler.
    framework: &'static str,
}

impl Shop {
    fn check(&self, dir: &TestDir, server: &str) {
        let ran = dir.json(&format!("explain {server} --cores 1 --slo 'p99<1s' --budget 7s --out run")).exits(0);
        assert!(!ran.out.contains("jit_code_unnamed"), "{}", ran.out);
        dir.assert_nothing_left();

        let trials = corewise_lab::folder::read(&dir.path("run")).unwrap().trials;
        let place = trials.iter().position(|trial| trial.spec.instrument == Some(Instrument::Profiler)).unwrap();
        assert_eq!(trials[place].plan.is_some(), self.runtime != Runtime::Go, "only a JIT runtime is started again");
        assert!(trials[place..].iter().all(|trial| trial.spec.purpose == TrialPurpose::Inspect));
        let Some(Reading::Value(profile)) = &trials[place].measurement().unwrap().profile else {
            panic!("{}", ran.out)
        };
        self.check_profile(profile);
    }

    fn check_profile(&self, profile: &CpuProfile) {
        let own = |names: &[&str]| Vec::from_iter(names.iter().map(|name| format!("{}{name}", self.prefix)));
        let samples_under = |path: Vec<String>| -> f64 {
            let has_path = |frames: &[&StackFrame]| {
                let own = frames.iter().filter(|frame| frame.is_application_function()).map(|frame| frame.name());
                let is_whole = frames.iter().any(|frame| frame.name() == self.framework);
                is_whole && Vec::from_iter(own).windows(path.len()).any(|part| part == path)
            };
            profile.stacks().filter(|(_, frames, _)| has_path(frames)).map(|(.., samples)| samples as f64).sum()
        };
        let handler = samples_under(own(&["serveCart"]));
        let planted = samples_under(own(&["serveCart", "renderPage", "loadCart", "priceItems"]));
        assert!(handler > 0.2 * profile.samples() as f64, "{}", profile.folded());
        // Three quarters, within four standard errors of the sampling and the cost of writing the response.
        let error = 4.0 * (0.75 * 0.25 / handler).sqrt();
        assert!((0.6 - error..0.75 + error).contains(&(planted / handler)), "{}", profile.folded());

        let named = |name: &str| Vec::from_iter(profile.frames.iter().filter(|frame| frame.name() == name));
        let [StackFrame { source: Some(SourcePlace { runtime, file, line }), .. }] =
            named(&own(&["priceItems"])[0])[..]
        else {
            panic!("{:?}", profile.frames)
        };
        assert_eq!((*runtime, *line), (self.runtime, Some(self.place.1)));
        assert!(file.as_ref().unwrap().ends_with(self.place.0), "{file:?}");
        for frame in profile.frames.iter().filter(|frame| frame.is_application_function()) {
            let file = frame.source.as_ref().and_then(|source| source.file.as_ref());
            assert!(file.is_some_and(|file| file.ends_with(self.place.0)) || frame.module == "java", "{frame:?}");
        }
        assert!(named(self.framework).iter().all(|frame| !frame.is_application_function()));
    }
}

fn build(dir: &TestDir, line: &str) {
    Finished::from(dir.shell(line)).exits(0);
}

#[test]
#[ignore = "needs the right to profile, and Express"]
fn javascript_functions_are_named_and_no_file_is_left() {
    let dir = TestDir::shared();
    dir.write("shop.js", include_str!("shop.js"));
    let server = "--command 'node shop.js {{port}}' --env NODE_PATH=/usr/share/nodejs --env NODE_OPTIONS=--no-warnings";
    Shop { runtime: Runtime::Node, prefix: "", place: ("shop.js", 6), framework: "dispatch" }.check(&dir, server);
    let mut names = std::fs::read_dir(dir.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.find(|name| name.to_string_lossy().ends_with("v8.log")), None);
}

#[test]
#[ignore = "needs the right to profile, and a JDK"]
fn java_methods_are_named_even_if_inlined() {
    let dir = TestDir::shared();
    dir.write("Shop.java", include_str!("Shop.java"));
    build(&dir, "javac -d classes Shop.java");
    let (place, framework) = (("shop/Shop.java", 13), "com.sun.net.httpserver.Filter$Chain.doFilter");
    Shop { runtime: Runtime::Jvm, prefix: "shop.Shop.", place, framework }
        .check(&dir, "--command 'java -XX:CompileCommand=inline,shop.Shop::* -cp classes shop.Shop {{port}}'");
}

#[test]
#[ignore = "needs the right to profile, and Go 1.20 or later"]
fn inlined_functions_are_named_in_a_stripped_go_program() {
    let dir = TestDir::shared();
    dir.write("shop.go", include_str!("shop.go"));
    build(&dir, concat!("GOCACHE=", env!("CARGO_TARGET_TMPDIR"), "/go go build -ldflags '-s -w' -o shop shop.go"));
    Shop { runtime: Runtime::Go, prefix: "main.", place: ("shop.go", 13), framework: "net/http.(*conn).serve" }
        .check(&dir, "--command './shop {{port}}'");
}
