//! Every kind of report in Chromium, at the width of a phone.

mod chromium;

use std::collections::BTreeSet;
use std::fs;

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;
use serde_json::{Value, json};

use self::chromium::Chromium;
use crate::support::{Finished, TestDir};

/// Real runs, which would take a minute to make. Those in the archive lack the time slices that no page of theirs draws.
const STORED: [&str; 7] = ["capacity", "load", "scale", "explain", "tune", "compare", "replay"];

/// It breaks out of wherever it is not escaped, and is too long for a phone's line.
fn hostile(kind: &str) -> String {
    format!(r#""></title></pre><img id=injected src=x>{kind}{}"#, "W".repeat(50))
}

#[test]
#[ignore = "needs chromium"]
fn every_report_is_drawn_offline_and_keeps_hostile_text_as_text() {
    let (mut browser, dir, server) = (Chromium::start(), TestDir::exclusive(), KnownServer::start(instant()).unwrap());
    let window = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", window);

    let mut shown = String::new();
    for run in make_reports(&dir, &server) {
        assert_eq!(faults(&mut browser, &dir, &format!("{run}/report.html")), [""; 0], "{run}");
        shown += browser.evaluate("document.body.textContent").as_str().unwrap();
    }
    for kind in ["title", "header", "process", "host"] {
        assert!(shown.contains(&hostile(kind)), "no page shows the {kind}");
    }

    faults(&mut browser, &dir, "v1-capacity/report.html");
    values_show_for_a_mouse_a_finger_and_keys(&mut browser);
    faults(&mut browser, &dir, "v1-explain/report.html");
    the_flame_graph_zooms_and_is_searched(&mut browser);
    each_check_can_fail(&mut browser, &dir, &server);
}

/// The folders that hold them.
fn make_reports(dir: &TestDir, server: &KnownServer) -> Vec<String> {
    let root = env!("CARGO_MANIFEST_DIR");
    let unpack = format!("tar -xf '{root}/tests/cli/browser/runs.tar.xz' && cp -r v1-capacity unfinished");
    Finished::from(dir.shell(&format!("cp -r '{root}'/tests/fixtures/v1-* . && {unpack}"))).exits(0);
    fs::remove_file(dir.path("unfinished/result.json")).unwrap();
    let mut runs =
        Vec::from_iter(STORED.map(|question| format!("v1-{question}")).into_iter().chain(["unfinished".into()]));
    for run in &runs {
        ["facts.json", "trials.jsonl", "result.json"].iter().for_each(|file| spoil(dir, &format!("{run}/{file}")));
        dir.run(&format!("report {run}")).exits(0);
    }

    let line =
        |at: u32| format!("a - - [01/Mar/2026:{:02}:{:02}:00 +0000] \"GET / HTTP/1.1\" 200 1\n", at / 60, at % 60);
    dir.write("access.log", String::from_iter((0..600).map(|at| line(at).repeat(1 + at as usize / 200 * 4))));
    let (url, title, header) = (server.url(), hostile("title"), hostile("header"));
    for (run, command) in [
        ("url", format!("load '{url}' --title '{title}' -H 'Accept: {header}' -R 500 -d 300ms --slo 'p50<9s' --out")),
        ("survey", format!("survey {} --max-rate 200 --slo 'p50<9s' --budget 2s --out", server.url())),
        ("cost", format!("cost '{root}/../../examples/cost.toml' --out")),
        ("sample", "trace sample access.log -o".to_owned()),
    ] {
        let ran = dir.run(&format!("{command} {run}"));
        assert!(dir.path(run).exists(), "{ran:?}");
        runs.push(run.to_owned());
    }
    runs
}

/// Makes the names of hosts, functions and processes in a stored file hostile.
fn spoil(dir: &TestDir, file: &str) {
    fn rename(value: &mut Value) {
        match value {
            Value::Array(list) => list.iter_mut().for_each(rename),
            Value::Object(keys) => {
                // Each by a key that only its kind of object has.
                for (sign, key, kind) in [
                    ("cpu_model", "name", "host"),
                    ("host", "host", "host"),
                    ("thread", "name", "process"),
                    ("module", "function", "function"),
                    ("module", "name", "function"),
                ] {
                    if let (true, Some(Value::String(name))) = (keys.contains_key(sign), keys.get_mut(key)) {
                        name.insert_str(0, &hostile(kind));
                    }
                }
                keys.values_mut().for_each(rename);
            }
            _ => {}
        }
    }
    let text = dir.read(file);
    let mut values: Vec<Value> = serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect();
    values.iter_mut().for_each(rename);
    if !values.is_empty() {
        dir.write(file, String::from_iter(values.iter().map(|value| value.to_string() + "\n")));
    }
}

/// Opens a page. Each fault begins with the name of its check.
fn faults(browser: &mut Chromium, dir: &TestDir, file: &str) -> Vec<String> {
    let url = format!("file://{}", dir.path(file).display());
    browser.open(&url);
    let mut faults: Vec<String> = serde_json::from_value(browser.evaluate(include_str!("browser/faults.js"))).unwrap();
    faults.extend(browser.events.iter().filter_map(|event| match event["method"].as_str()? {
        "Log.entryAdded" | "Runtime.consoleAPICalled" | "Runtime.exceptionThrown" => Some(format!("console: {event}")),
        "Network.requestWillBeSent" => {
            let asked = event["params"]["request"]["url"].as_str()?;
            (asked != url && !asked.starts_with("data:")).then(|| format!("request: {asked}"))
        }
        _ => None,
    }));
    faults
}

fn values_show_for_a_mouse_a_finger_and_keys(browser: &mut Chromium) {
    let tip = |browser: &mut Chromium| {
        browser.evaluate("document.querySelector('.tip:not([hidden])')?.textContent").as_str().map(str::to_owned)
    };
    let press = |browser: &mut Chromium, key: &str| {
        browser.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key}));
        tip(browser)
    };
    let middle = "(mark => { mark.scrollIntoView({block: 'center'}); const box = mark.getBoundingClientRect(); \
                  return {x: box.x + box.width / 2, y: box.y + box.height / 2} })";
    let point = browser.evaluate(&format!("{middle}(document.querySelector('.plot .pass circle'))"));
    assert_eq!(tip(browser), None);

    browser.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": point["x"], "y": point["y"]}));
    let hovered = tip(browser).unwrap();
    assert!(hovered.starts_with("Trial ") && hovered.contains(": pass\np99 "), "{hovered}");
    browser.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": 1, "y": 1}));
    assert_eq!(tip(browser), None);

    browser.call("Input.dispatchTouchEvent", json!({"type": "touchStart", "touchPoints": [point]}));
    browser.call("Input.dispatchTouchEvent", json!({"type": "touchEnd", "touchPoints": []}));
    assert_eq!(tip(browser).as_ref(), Some(&hovered));

    browser.evaluate("document.querySelector('.plot').focus()");
    let next = press(browser, "ArrowRight").unwrap();
    assert!(next.starts_with("Trial ") && next != hovered, "{next}");
    assert_eq!([press(browser, "ArrowLeft"), press(browser, "Escape")], [Some(hovered), None]);
}

fn the_flame_graph_zooms_and_is_searched(browser: &mut Chromium) {
    let shown = |browser: &mut Chromium| {
        browser.evaluate("document.querySelectorAll('.flame g > svg:not([style*=none])').length").as_u64().unwrap()
    };
    let press = |browser: &mut Chromium, keys: &[&str]| {
        keys.iter()
            .for_each(|key| drop(browser.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key}))));
        shown(browser)
    };
    let all = shown(browser);
    browser.evaluate("document.querySelector('.flame > svg').focus()");
    assert!(press(browser, &["ArrowDown", "ArrowUp", "Enter"]) < all, "a box of the last row fills the graph");
    assert_eq!(press(browser, &["Escape", "/"]), all);
    // A label has no room for the hostile name, but every function has it, and many call each other.
    browser.call("Input.insertText", json!({"text": hostile("function")}));
    let matched = browser.evaluate("document.querySelector('.flame output').value.match(/([0-9.]+)%/)[1] * 1");
    assert!((1.0..=100.0).contains(&matched.as_f64().unwrap()), "{matched}");
}

fn each_check_can_fail(browser: &mut Chromium, dir: &TestDir, server: &KnownServer) {
    let page = dir.read("v1-capacity/report.html");
    let unguarded = page.replace("Content-Security-Policy", "Nothing");
    let with = |page: &str, more: &str| page.replace("</main>", &format!("{more}</main>"));
    for (check, spoilt) in [
        ("console", with(&page, "<script>'The policy of the page forbids this.'</script>")),
        ("console", unguarded.replace("picture.tabIndex", "missing.tabIndex")),
        ("request", with(&unguarded, &format!("<img src='{}'>", server.url()))),
        ("undrawn", with(&page, "<style>.plot { height: 0 }</style>")),
        ("undrawn", with(&page, "<style>.plot polyline { stroke: none }</style>")),
        ("sideways", page.replace("overflow-wrap: anywhere", "")),
        ("injected", page.replace("&lt;img id=injected src=x&gt;", "<img id=injected>")),
    ] {
        dir.write("spoilt.html", spoilt);
        let faults = faults(browser, dir, "spoilt.html");
        let failed = BTreeSet::from_iter(faults.iter().filter_map(|fault| Some(fault.split_once(':')?.0)));
        assert_eq!(failed, [check].into(), "{faults:?}");
    }
}
