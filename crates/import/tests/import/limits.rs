use corewise_import::{MAX_INPUT_BYTES, import_if_known};
use serde_json::{Value, json};

use crate::*;

#[test]
fn other_files_are_named() {
    let cases = [
        ("import http from 'k6/http';\nexport default () => {}", "k6 script"),
        ("services:\n  web:\n    image: nginx", "compose file"),
        (r#"{"values":[]}"#, "Postman environment"),
        ("curl 'h/a", "not closed"),
        (" \n", "empty"),
        ("```json\n{}\n```", "backquotes"),
        ("// Ours.\n{}", "no comments"),
        ("hello", "not a curl command"),
    ];
    for (input, words) in cases {
        assert!(refusal(input, &ALL).contains(words), "{input}");
    }
}

#[test]
fn workloads_are_left_alone() {
    for text in ["/a\n/curl\nhttp://h/curl", "[[request]]\npath = '/'\nbody = '''\nservices:\ncurl h'''"] {
        assert!(import_if_known(text.as_bytes(), &ALL).unwrap().is_none(), "{text}");
    }
}

#[test]
fn utf_16_is_read() {
    let bytes: Vec<_> = "\u{feff}curl h/a\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_lines(&import(&bytes, &READS).unwrap(), &[r#"path = "/a""#]);
}

#[test]
fn input_that_is_or_grows_too_large_is_refused() {
    assert!(refusal(&" ".repeat(MAX_INPUT_BYTES + 1), &ALL).contains("64 MiB"));
    assert!(refusal(&"curl h\n".repeat(10_001), &ALL).contains("10,000"));
    assert!(refusal(&format!("A=aaaaaaaa\n{}curl h/$A", "A=$A$A\n".repeat(60)), &ALL).contains("16 MiB"));

    let variable = |n| json!({"key": format!("v{n}"), "value": format!("{{{{v{}}}}}", n + 1).repeat(50)});
    let collection = json!({"variable": Value::from_iter((0..9).map(variable)), "item": [{"request": "h/{{v0}}"}]});
    assert!(refusal(&collection.to_string(), &ALL).contains("16 MiB"));

    let list = |n| json!({"type": "array", "minItems": 100, "items": {"$ref": format!("#/lists/{}", n + 1)}});
    let body = json!({"content": {"application/json": {"schema": list(0)}}});
    let description = json!({
        "openapi": "3.0.0", "lists": Value::from_iter((0..9).map(list)), "paths": {"/": {"post": {"requestBody": body}}},
    });
    assert!(refusal(&description.to_string(), &ALL).contains("256 KiB"));
}

#[test]
fn damaged_input_gives_a_valid_workload_or_an_error() {
    let insertions =
        ["{{", "é", "\\", "\"", "'", "\\n", "\\u0000", "%", "{", "}}", "\\udbc0\\udc00", "$", " ", "=", "/"];
    let mut valid = 0;
    for input in [curl::BASH, curl::CMD, openapi::FASTAPI, openapi::SWAGGER, postman::COLLECTION, &har::journey()] {
        for (at, insertion) in (0..input.len()).zip(insertions.iter().cycle()) {
            if let Ok(imported) = import([&input[..at], insertion, &input[at..]].concat().as_bytes(), &ALL) {
                assert_valid(&imported.toml, &imported.result.environment);
                valid += 1;
            }
        }
    }
    assert!(valid > 1000, "{valid}");
}
