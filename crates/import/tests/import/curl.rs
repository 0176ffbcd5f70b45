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

#[test]
fn credentials_are_found_by_what_encloses_or_repeats_them() {
    let cases = [
        r#"h --json '{"confirm":"hunter","password":"hunter"}'"#,
        "h -d 'password=hunter two'; curl 'h/?again=hunter%20two'",
        "h -u ann:hunter2 -d old=hunter2",
        "h -H 'Content-Type: text/xml' -d '<a><password>hunter</password><b>hunter</b></a>'",
        r#"h --json '{"password":{"value":"hunter1"},"tokens":["hunter2"],"api_keys":[{"a":["hunter3"]}]}'"#,
        r#"h --json '[{"name":"password","value":"hunter1"},{"Value":"hunter2","Key":"token"}]'"#,
        r#"h -F 'user={"token":{"value":"hunter1"}}' -F 'tokens[]=hunter2'"#,
        "h -H 'X-Functions-Key: hunter'",
        "'h/?key=hunterY1&code=hunter2X&next=/a%3Fcode%3Dhunter3X'",
    ];
    for case in cases {
        assert!(!imported(&format!("curl {case}"), &ALL).result.environment.is_empty(), "{case}");
    }
}

#[test]
fn what_only_describes_or_resembles_a_credential_is_kept() {
    let body =
        r#"{"credentials":[{"type":"password","value":"admin"}],"max_tokens":50,"f":[{"name":"a","value":"b"}]}"#;
    let command = format!("curl 'h/admin?code=US&key=color' -H 'Idempotency-Key: a1b2c3d4e5' --json '{body}'");
    let body = format!("body = '{}'", body.replace("admin", "{{env.API_PASSWORD_VALUE}}"));
    let lines = [r#"path = "/admin?code=US&key=color""#, r#"headers.Idempotency-Key = "a1b2c3d4e5""#, &body];
    assert_lines(&imported(&command, &ALL), &lines);
}
