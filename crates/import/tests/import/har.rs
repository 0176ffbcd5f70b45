use serde_json::{Value, json};

use crate::*;

/// Headers are lines of `NAME: VALUE`, and the bodies' types are told from their first characters.
fn entry(second: u32, line: &str, (headers, body): (&str, &str), (status, sent, content): (u16, &str, &str)) -> Value {
    let list = |lines: &str| {
        Value::from_iter(
            lines.lines().filter_map(|it| it.split_once(": ")).map(|it| json!({"name": it.0, "value": it.1})),
        )
    };
    let media_type = |text: &str| match text.chars().next() {
        Some('<') => "text/html",
        Some('{') => "application/json",
        _ => "application/x-www-form-urlencoded",
    };
    let (method, url) = line.split_once(' ').unwrap();
    json!({
        "startedDateTime": format!("2024-01-15T12:00:{second:02}Z"), "time": 500,
        "request": {"method": method, "url": format!("https://{url}"), "headers": list(headers),
            "postData": {"mimeType": media_type(body), "text": body}},
        "response": {"status": status, "headers": list(sent), "content": {"mimeType": media_type(content), "text": content}},
    })
}

pub fn journey() -> String {
    let form = r#"<input type="hidden" name="csrf" value="hunter1&amp;x"><script>a={"nonce":"hunter5555"}</script>"#;
    let orders = r#"{"access":"hunter4444","total":42,"orders":[{"id":41},{"id":42}]}"#;
    let entries = [
        entry(0, "GET h/login", ("", ""), (200, "Set-Cookie: XSRF-TOKEN=hunter2%3D; Path=/", form)),
        entry(0, "GET h/app.css", ("", ""), (200, "", "")),
        entry(0, "GET cdn/lib.js", ("", ""), (200, "", "")),
        entry(0, "GET h/favicon.ico", ("", ""), (404, "", "")),
        entry(
            3,
            "POST h/login",
            ("Cookie: XSRF-TOKEN=hunter2%3D", "csrf=hunter1%26x&password=hunter3"),
            (302, "Location: /u/17", ""),
        ),
        entry(3, "GET h/u/17", ("X-XSRF-TOKEN: hunter2=\nX-WP-Nonce: hunter5555", ""), (200, "", orders)),
        entry(9, "GET h/orders/42?size=41", ("Authorization: Bearer hunter4444", ""), (200, "", "")),
    ];
    json!({"log": {"entries": entries}}).to_string()
}

#[test]
fn values_from_responses_become_captures() {
    let imported = imported(&journey(), &ALL);
    assert_eq!((imported.result.requests, imported.result.skipped), (5, 2));
    assert_eq!(imported.result.captures, ["access", "csrf", "id", "location", "nonce", "xsrf_token"]);
    assert_eq!(imported.result.environment, ["API_PASSWORD"]);
    assert_lines(
        &imported,
        &[
            r#"capture.csrf = { regex = 'name="csrf"[^>]*?value="([^"]*)"', decode = "html" }"#,
            r#"capture.xsrf_token = { cookie = "XSRF-TOKEN", decode = "url" }"#,
            "think = \"2.5s\"\nembedded = [\n    \"/app.css\",\n]",
            "body = \"csrf={{csrf}}&password={{env.API_PASSWORD}}\"\nstatus = 302",
            r#"path = "{{location}}""#,
            r#"capture.id = { json = "orders[1].id" }"#,
            "path = \"/orders/{{id}}?size=41\"\nheaders.Authorization = \"Bearer {{access}}\"",
        ],
    );
    assert!(!imported.toml.contains("Cookie"));
}

#[test]
fn methods_and_host_select_the_entries() {
    assert_eq!(imported(&journey(), &READS).result.requests, 4);
    let imported = imported(&journey(), &Options { host: Some("cdn"), ..ALL });
    assert_eq!(imported.result.requests, 1);
    assert_lines(&imported, &[r#"path = "/lib.js""#]);
}

#[test]
fn content_that_was_not_saved_is_listed() {
    let mut page = entry(0, "GET h/", ("", ""), (200, "", ""));
    page["response"]["content"] = json!({"size": 220, "mimeType": "text/html"});
    let mut post = entry(1, "POST h/login", ("", ""), (302, "", ""));
    post["request"]["postData"].take();
    post["request"]["bodySize"] = 60.into();
    page["request"]["bodySize"] = 60.into();
    let result = imported(&json!({"log": {"entries": [page, post]}}).to_string(), &ALL).result;
    assert_eq!((result.requests, count(&result.skipped_by_reason, "a body that is not")), (1, 1));
    assert_eq!(count(&result.not_carried_over, "save the HAR with its content"), 1);
}

#[test]
fn a_capture_is_anchored_on_the_name_of_its_input() {
    let cases = [
        (r#"name=_csrf value="hunter1234""#, Some(r#"name=_csrf\s[^>]*?value="([^"]*)""#)),
        ("value=hunter1234 name=_csrf", Some(r"value=([^\s>]*)[^>]*?name=_csrf[\s>]")),
        (r#"value="hunter1234""#, None),
    ];
    for (attributes, pattern) in cases {
        let form = format!(r#"<input type=hidden name=_csrf2 value="a"><input type=hidden {attributes}>"#);
        let entries = [
            entry(0, "GET h/", ("", ""), (200, "", &form)),
            entry(1, "POST h/", ("", "_csrf=hunter1234"), (200, "", "")),
        ];
        let imported = imported(&json!({"log": {"entries": entries}}).to_string(), &ALL);
        match pattern {
            Some(it) => assert_lines(&imported, &[&format!(r#"capture.csrf = {{ regex = '{it}', decode = "html" }}"#)]),
            None => assert_eq!(imported.result.environment, ["API_CSRF"]),
        }
    }
}
