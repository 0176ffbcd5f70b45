use crate::*;

pub const BASH: &str = r#"curl 'https://shop.example/api/items?page=2&api_key=hunter1' \
  -H 'accept: application/json' \
  -H 'authorization: Bearer hunter2222' \
  -H 'sec-fetch-mode: cors' \
  -b '_ga=GA1.2; sessionid=hunter3; csrftoken=hunter4444' \
  --compressed ;
curl 'https://shop.example/api/items' \
  -H 'accept: application/json' \
  -H 'content-type: application/json' \
  -H 'x-csrftoken: hunter4444' \
  --data-raw $'{"name":"it\'s caf\u00e9\u0021","user":{"password":"hunter5"},"note":"hunter2222"}' ;
curl 'https://stats.example/pixel'"#;

pub const CMD: &str = r#"curl ^"https://shop.example/search?q=a^%^20b^&filter^\[x^\]=1^" ^
  -H ^"content-type: application/json^" ^
  --data-raw ^"^{^\^"q^\^":^\^"a^&b^\^"^}^" &
curl ^"https://shop.example/cart^""#;

#[test]
fn bash_commands_from_a_browser() {
    let imported = imported(BASH, &ALL);
    assert_eq!((imported.result.requests, count(&imported.result.skipped_by_reason, "another host")), (2, 1));
    assert_eq!(imported.result.environment, ["API_CSRFTOKEN", "API_KEY", "API_PASSWORD", "API_SESSIONID", "API_TOKEN"]);
    assert_lines(
        &imported,
        &[
            "[headers]\naccept = \"application/json\"",
            r#"path = "/api/items?page=2&api_key={{env.API_KEY}}""#,
            r#"headers.Cookie = "sessionid={{env.API_SESSIONID}}; csrftoken={{env.API_CSRFTOKEN}}""#,
            r#"headers.x-csrftoken = "{{env.API_CSRFTOKEN}}""#,
        ],
    );
    let body = r#"{"name":"it's café!","user":{"password":"{{env.API_PASSWORD}}"},"note":"{{env.API_TOKEN}}"}"#;
    assert!(imported.toml.contains(body) && !imported.toml.contains("sec-fetch"), "{}", imported.toml);
}

#[test]
fn cmd_commands_from_a_browser() {
    let lines = [r#"path = "/search?q=a%20b&filter[x]=1""#, r#"body = '{"q":"a&b"}'"#, r#"path = "/cart""#];
    assert_lines(&imported(CMD, &ALL), &lines);
}

#[test]
fn options_shape_the_request() {
    let cases = [
        ("-G --data-urlencode 'q=a b' -d n=1", r#"path = "/?q=a%20b&n=1""#),
        ("-sSLXPUT", "method = \"PUT\"\npath = \"/\"\nfollow_redirects = true"),
        ("-u ann:hunter2", r#"headers.Authorization = "Basic {{env.API_BASIC_AUTH}}""#),
        ("--json '{}' -o out.txt", r#"headers.Content-Type = "application/json""#),
        ("-d user=ann -d pwd=hunter2", r#"body = "user=ann&pwd={{env.API_PWD}}""#),
        (
            "-F a=1 -F 'f=@Cargo.toml;type=text/plain'",
            r#"multipart.f = { file = "Cargo.toml", content_type = "text/plain" }"#,
        ),
        ("-H \"Authorization: Bearer $TOKEN\" 2>&1 | jq .", r#"headers.Authorization = "Bearer {{env.API_TOKEN}}""#),
        ("-d key=color", r#"body = "key=color""#),
        ("--data-binary @Cargo.toml", r#"body_file = "Cargo.toml""#),
    ];
    for (options, line) in cases {
        let imported = imported(&format!("curl localhost:8000 {options}"), &ALL);
        assert_lines(&imported, &[line]);
        assert_eq!((imported.result.requests, imported.result.skipped), (1, 0), "{options}");
    }
}

#[test]
fn credentials_are_found_in_any_place() {
    let cases = [
        "https://ann:hunter2@h/",
        "'h/cart;jsessionid=hunter2'",
        "'h/?next=/a%3Ftoken%3Dhunter2'",
        "h/reset/eyJhunter.bbb.ccc",
        "h -H 'X-Api-Key: hunter2'",
        "h -d '{\"pin\": 1, \"secrets\": [\"hunter2\"], \"db\": \"postgres://a:hunter3@db/x\"}'",
        "h -H 'Content-Type: text/xml' -d '<a><w:Password Type=\"t\">hunter2</w:Password></a>'",
        r#"h --json '{"query":"mutation { login(password: \"hunter2\") { id } }"}'"#,
        r#"h -H 'Content-Type: multipart/form-data; boundary=b' --data-raw $'--b\r\nContent-Disposition: form-data; name="password"\r\n\r\nhunter2\r\n--b--\r\n'"#,
    ];
    for case in cases {
        assert!(!imported(&format!("curl {case}"), &ALL).result.environment.is_empty(), "{case}");
    }
}

#[test]
fn text_stays_text() {
    let command =
        r#"curl 'h/{{env.HOME}}' -H 'A: {{{env.HOME}}' --json $'{"a":"{{env.HOME}}\n[[request]]\U00100000"}'"#;
    let imported = imported(command, &ALL);
    assert_eq!((imported.result.requests, imported.result.environment.len()), (1, 0));
    assert_lines(
        &imported,
        &[r#"path = "/%7B%7Benv.HOME%7D%7D""#, r#"headers.A = "{{open_brace}}{{open_brace}}{env.HOME}}""#],
    );
}

#[test]
fn writes_need_methods() {
    assert_eq!(count(&imported(BASH, &READS).result.skipped_by_reason, "--methods"), 1);
    assert!(refusal("curl h -d a=1", &READS).contains("give --methods"));
    assert!(refusal("curl h -H 'X-HTTP-Method-Override: DELETE'", &READS).contains("give --methods"));
}
