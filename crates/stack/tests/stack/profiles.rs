//! What a stack's folder may hold, and how its settings get their values.

use super::*;

const PROFILE: &str = r#"configs = ["a.conf"]
[[processes]]
tier = "web"
program = "sh"
arguments = ["-c", "cat $0; exit 1", "{{scratch}}/a.conf"]
[settings]
threads = { description = "", type = "integer", default = "{{ cores * 2 }}", range = [1, 2000] }
cache = { description = "", type = "switch", default = false }
model = { description = "", type = "text", default = "event", choices = ["event", "thread"] }
banner = { description = "", type = "text", default = "a b" }
[presets.tuned]
cache = true
"#;

fn fixture(template: &str) -> Fixture {
    let fixture = Fixture::new();
    fixture.write("a.conf", template);
    fixture
}

#[test]
fn a_value_comes_from_the_user_or_the_preset_or_the_default() {
    let fixture = fixture("{{threads + 1}} {{cache}} {{model}} {{banner | quote}}");
    let config = |resolved: Result<_, _>| fixture.start(&resolved.unwrap()).err().unwrap().output;
    assert_eq!(config(fixture.resolve(PROFILE, "")), r#"3 true event "a b""#);
    assert_eq!(config(fixture.resolve(PROFILE, "threads=1k cache=Off banner=a;b")), r#"1001 false event "a;b""#);
    let stack = Stack::find(fixture.path("stack.toml").to_str().unwrap()).unwrap();
    assert_eq!(config(stack.resolve_on_cpus(&settings(""), Preset::Stock, &one_cpu())), r#"3 false event "a b""#);
}

#[test]
fn a_bad_value_is_refused_and_none_can_break_out_of_a_config() {
    let quoted = fixture("{{banner | quote}}");
    for (given, error) in [
        ("thraeds=1", "did you mean 'threads'?"),
        ("threads=2001", "from 1 to 2000"),
        ("threads=1.5", "whole number"),
        ("cache=maybe", "true or false"),
        ("model=evnet", "did you mean 'event'?"),
        ("banner=a\";", "cannot go into a config file"),
        ("banner=a\\", "cannot go into a config file"),
        ("banner=$uri", "cannot go into a config file"),
        ("banner=a\0", "cannot go into a config file"),
    ] {
        assert_contains(&quoted.resolve(PROFILE, given).unwrap_err().0, error);
    }
    assert_contains(
        &fixture("\n{{banner}}").resolve(PROFILE, "banner=a;b").unwrap_err().0,
        "'| quote' (a.conf, line 2)",
    );
}

#[test]
fn a_mistake_in_the_folder_is_rejected_with_its_location() {
    for (right, wrong, error) in [
        ("arguments", "argumnets", "stack.toml: line 7: unknown key 'argumnets'; did you mean 'arguments'?"),
        ("cache = true", "cahce = true", "did you mean 'cache'?"),
        ("presets.tuned", "presets.tunde", "did you mean 'tuned'?"),
        ("{{scratch}}", "{{scrach}}", "did you mean 'scratch'?"),
        ("[\"a.conf\"]", "[\"../a.conf\"]", "plain name"),
        ("[\"a.conf\"]", "[\"b.conf\"]", "b.conf: No such file"),
        ("banner =", "site =", "corewise fills it in"),
        (", default = \"a b\"", "", "--set banner=VALUE"),
        ("\"sh\"", "'no-such-server'\npackage = 'some-server'", "sudo apt install some-server"),
    ] {
        assert_contains(&fixture("").resolve(&PROFILE.replace(right, wrong), "").unwrap_err().0, error);
    }
    for template in ["\n{{ thread }}", "\n{{ thread | quote }}", "\n{% if thread %}{% endif %}"] {
        assert_contains(
            &fixture(template).resolve(PROFILE, "").unwrap_err().0,
            "did you mean 'threads'? (a.conf, line 2)",
        );
    }
    let fixture = fixture("");
    let later = fixture.write("stack.toml", "format_version = 2\nnew_key = 1");
    assert_contains(&Stack::find(later.to_str().unwrap()).unwrap_err().0, "reads only 1");
    assert_contains(&Stack::find("ngnix").unwrap_err().0, "did you mean 'nginx'?");
}

#[test]
fn files_saved_on_windows_give_the_same_stack() {
    let fixture = fixture("a\nb\n");
    let clean = fixture.resolve(PROFILE, "").unwrap();
    for name in ["stack.toml", "a.conf"] {
        fixture
            .write(name, &format!("\u{feff}{}", fs::read_to_string(fixture.path(name)).unwrap().replace('\n', "\r\n")));
    }
    assert_eq!(resolve(clean.stack().name(), "").unwrap(), clean);
}

#[test]
fn the_embedded_stacks_load_and_reject_values_that_would_overflow() {
    let dynamic: Vec<_> = Stack::names().filter(|name| Stack::find(name).unwrap().is_dynamic()).collect();
    assert_eq!(dynamic, ["apache-php", "builtin", "lighttpd-php", "nginx-php"]);
    assert_eq!(resolve("builtin", "").unwrap().settings()["workers"], "1");
    assert_contains(&resolve("lighttpd", "keep_alive_requests=65536").unwrap_err().0, "to 65535");
}

#[test]
fn the_values_to_try_suit_the_cpus_and_the_other_settings() {
    let fixture = fixture("{% if threads == 7 %}{{ refuse('not seven') }}{% endif %}");
    let resolve = |vary: &str, given| fixture.resolve(&format!("vary = {vary}\n{PROFILE}"), given);
    let tried = |given| {
        let vary =
            r#"["threads=1k,{{ cores * 4 }},7,9999", "model={% if cache %}event,thread{% endif %}", "cache=on,off"]"#;
        let choices = resolve(vary, given).unwrap().choices().into_iter();
        choices.map(|(key, values)| format!("{key}={}", values.join(","))).collect::<Vec<_>>()
    };
    assert_eq!(tried(""), ["threads=2,4,1000", "model=event,thread", "cache=true,false"]);
    assert_eq!(tried("cache=off threads=4"), ["threads=4,1000", "cache=true,false"]);
    let stock = resolve("[]", "banner=x").unwrap().preset_values(Preset::Stock);
    assert_eq!(stock, settings("threads=2 cache=false model=event banner=x"));
    for (vary, error) in [
        ("['thread=1']", "did you mean 'threads'?"),
        ("['threads']", "needs the values"),
        ("['threads={{core}}']", "did you mean 'cores'?"),
        ("['tls=on,off']\nextends = ['parts/web-server']", "changes what is measured"),
    ] {
        assert_contains(&resolve(vary, "").unwrap_err().0, error);
    }
    let keys = |given| super::resolve("builtin", given).unwrap().choices().into_iter().map(|(key, _)| key);
    assert!(keys("").eq(["model", "workers", "cache", "sendfile", "access_log", "reuseport"]));
    assert!(keys("model=thread").any(|key| key == "threads"));
}
