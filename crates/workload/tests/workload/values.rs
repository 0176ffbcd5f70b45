//! Values that are drawn or captured, and how they go back to the server.

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_workload::Workload;
use corewise_workload::schedule::LoadShare;
use corewise_workload::sequences::{SequencePositions, Sequences};

use crate::rig::*;

/// The requests of a visit whose first page captures `v`, and whose second has these keys.
fn visit(capture: &str, second: &str, server: impl FnMut(&str) -> Response) -> Vec<Sent> {
    let first = format!("[[visit]]\n[[visit.page]]\npath = '/shop/auth/login?a=1'\ncapture.v = {capture}");
    drive(&read(&format!("{first}\n[[visit.page]]\n{second}")), ONE_CONNECTION, 0.002, server)
}

fn json_body(body: &str) -> String {
    format!("path = '/'\nheaders.Content-Type = 'application/json'\nbody = '{body}'")
}

#[test]
fn a_captured_link_is_resolved_against_the_page_that_gave_it() {
    let follow = |link: &str| {
        let second = "path = '/between/pages'\n[[visit.page]]\npath = '{{v}}'";
        let first = "[[visit]]\n[[visit.page]]\npath = '/shop/auth/login?a=1'\ncapture.v.header = 'Location'";
        let server = |_: &str| Response { headers: vec![("location", link.to_owned())], ..ok("") };
        drive(&read(&format!("{first}\n[[visit.page]]\n{second}")), ONE_CONNECTION, 0.003, server)
    };
    for (link, path) in [
        ("welcome", "/shop/auth/welcome"),
        ("./", "/shop/auth/"),
        ("../cart?next=../a%2F", "/shop/cart?next=../a%2F"),
        ("../../../up", "/up"),
        ("/a/./b/../c d#top", "/a/c%20d"),
        ("?step=2", "/shop/auth/login?step=2"),
        ("#top", "/shop/auth/login?a=1"),
        ("//cdn.test/é", "/%C3%A9"),
        ("HTTPS://ann:pw@shop.test:8443?b", "/?b"),
    ] {
        assert_eq!(follow(link)[2].path(), path, "{link}");
    }
    assert_eq!(follow("mailto:ann@shop.test")[0].fault, Some(FailureCause::Content));
    assert_eq!(
        visit("{ json = 'next' }", "path = '{{v}}'", |_| ok(r#"{"next": "?p=2"}"#))[1].path(),
        "/shop/auth/login?p=2"
    );
}

#[test]
fn captured_json_goes_back_as_it_came() {
    for json in [
        r#""12345""#,
        r#""true""#,
        r#""a\"\u00e9""#,
        "true",
        "null",
        "1.50",
        "1e999",
        "123456789012345678901234",
        r#"{"z": [1], "a": 2}"#,
    ] {
        let sent =
            visit("{ json = 'a[1].b' }", &json_body("[{{v}}]"), |_| ok(format!(r#"{{"a": [0, {{"b": {json} }}]}}"#)));
        assert_eq!(sent[1].body(), format!("[{json}]"));
    }
    let as_text = |json: &'static str| visit("{ json = '/a~1b' }", "path = '/{{v}}'", move |_| ok(json));
    assert_eq!(as_text("\u{feff}{\"a/b\": 123456789012345678901234.10}")[1].path(), "/123456789012345678901234.10");
    assert_eq!(as_text(r#"{"a\/b": "\u00e9"}"#)[1].path(), "/%C3%A9");
    for nothing in [r#"{"a/b": null}"#, r#"{"a/b": 1"#, "[1]"] {
        assert_eq!(as_text(nothing)[0].fault, Some(FailureCause::Content), "{nothing}");
    }
}

#[test]
fn an_entry_of_one_of_keeps_its_type_and_may_come_from_the_environment() {
    let values = "values.v = { one_of = ['12', 12, 1_000, 1.50, true, '{{env.SECRET}}', '{{'], order = 'in_turn' }";
    let sent = first(&read(&format!("{values}\n[[request]]\n{}", json_body("{{v}}"))), 7);
    let bodies: Vec<_> = sent.iter().map(Sent::body).collect();
    assert_eq!(bodies, [r#""12""#, "12", "1000", "1.50", "true", r#""a&b\r\nX: y""#, r#""{{""#]);
}

#[test]
fn values_are_filled_in_in_checks_and_in_the_keys_of_a_capture() {
    let workload = read("values.id.range = [1, 3]\n[[request]]\npath = '/{{id}}'\ncontains = '\"id\":{{id}},'");
    let sent = drive(&workload, ONE_CONNECTION, 0.05, |path| ok(format!(r#"{{"id":{},"#, path[1..].replace('3', "2"))));
    assert!(sent.iter().all(|sent| sent.fault.is_some() == (sent.path() == "/3")));
    assert!(sent.iter().any(|sent| sent.fault.is_some()) && sent.iter().any(|sent| sent.fault.is_none()));

    let script = "values.u.csv = 'users.csv'\n[[visit]]\n[[visit.page]]\npath = '/'\ncapture.v.json = 'ids.{{u.mail}}'\n\
                  [[visit.page]]\npath = '/{{v}}'\ncontains = 'Hello {{v}}'";
    let workload = try_read("a.toml", script, "mail\nann@shop.test").unwrap();
    let server = |path: &str| ok(if path == "/" { r#"{"ids": {"ann@shop.test": 7}}"# } else { "Hello 7" });
    let sent = drive(&workload, ONE_CONNECTION, 0.002, server);
    assert_eq!((paths(&sent), sent[1].fault), (vec!["/", "/7"], None));
}

#[test]
fn what_is_taken_in_turn_goes_on_from_the_probe_through_each_trial() {
    let in_turn = "values.u = { csv = 'users.csv', order = 'in_turn' }";
    for (name, text) in [
        ("a.toml", &*format!("{in_turn}\nrequest = [{{ path = '/{{{{u.n}}}}' }}]")),
        ("a.toml", &format!("{in_turn}\nvisit = [{{ page = [{{ path = '/{{{{u.n}}}}' }}] }}]")),
        ("list", "/1\n/2\n/3\n/4"),
        ("a.wsesslog", "/1\n\n/2\n\n/3\n\n/4"),
    ] {
        // As an agent gets it.
        let sent = serde_json::to_string(&try_read(name, text, "other,n\n;1:,1\né,2\n,3\nx,4").unwrap()).unwrap();
        let (workload, mut positions): (Workload, _) =
            (serde_json::from_str(&sent).unwrap(), SequencePositions::default());
        let trials = [Load::OneOfEach, ONE_CONNECTION, ONE_CONNECTION].map(|load| {
            let sequences = Sequences::new(positions.clone(), [LoadShare::WHOLE]);
            let sent = drive_with(&sequences, &workload, load, 0.002, |_| ok(""));
            positions = sequences.reached();
            paths(&sent).concat()
        });
        assert_eq!(trials, ["/1", "/2/3", "/4/1"], "{text}");
    }
}

#[test]
fn a_link_found_in_a_page_is_read_as_html() {
    let sent = visit("{ regex = 'href=(\\S+)' }", "path = '{{v}}'", |_| ok("href=/item?id=5&amp;page=2&#038;a&copy=1"));
    assert_eq!(sent[1].path(), "/item?id=5&page=2&a&copy=1");
}

#[test]
fn a_check_finds_a_captured_string_as_json_spells_it() {
    let check = |second: &'static str| {
        let server = |path: &str| ok(if path == "/" { second } else { r#"{"id":"12345"}"# });
        visit("{ json = 'id' }", "path = '/'\ncontains = '\"id\":{{v}}'", server)[1].fault
    };
    assert_eq!([r#"{"id":"12345"}"#, r#"{"id":"7"}"#].map(check), [None, Some(FailureCause::Content)]);
}

#[test]
fn a_cookie_that_the_server_sets_replaces_the_workloads_own() {
    let server = |_: &str| Response { headers: vec![("set-cookie", "lang=de; Path=/".to_owned())], ..ok("1") };
    let sent = visit("{ regex = '1' }", "path = '/{{v}}'\nheaders.Cookie = 'lang=en; consent=1'", server);
    assert_eq!(sent[1].header("Cookie"), Some("consent=1; lang=de"));
}
