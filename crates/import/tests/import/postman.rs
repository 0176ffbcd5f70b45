use crate::*;

pub const COLLECTION: &str = r#"{"info":{"name":"Shop","schema":"collection/v2.1.0/collection.json"},
"variable":[{"key":"base","value":"https://shop.example/{{version}}"},{"key":"version","value":"v1"},
  {"key":"loop","value":"{{loop}}"}],
"auth":{"type":"bearer","bearer":[{"key":"token","value":"hunter2"}]},
"item":[{"name":"Orders","item":[
  {"name":"Get order","event":[{"listen":"test","script":{"exec":["pm.test()"]}}],"request":{"method":"GET",
    "header":[{"key":"X-Tenant","value":"{{tenant}}"},{"key":"X-Off","value":"1","disabled":true}],
    "url":{"raw":"{{base}}/orders/:id?a=1","variable":[{"key":"id","value":"7"}],
      "query":[{"key":"a","value":"{{$timestamp}}"},{"key":"b","value":"2","disabled":true}]}}},
  {"name":"Add order","request":{"method":"POST","url":"{{base}}/orders","auth":{"type":"noauth"},
    "body":{"mode":"raw","raw":"{\"id\":\"{{$guid}}\",\"n\":{{$randomInt}},\"of\":{{loop}}}"}}}]},
{"name":"Search","request":{"method":"POST","url":"{{base}}/graphql",
  "auth":{"type":"apikey","apikey":{"key":"X-Shop","value":"hunter3"}},
  "body":{"mode":"graphql","graphql":{"query":"{a{b}}","variables":""}}}},
{"name":"Upload","request":{"method":"POST","url":"{{base}}/files",
  "body":{"mode":"formdata","formdata":[{"key":"a b","value":"1"},{"key":"f","type":"file","src":"/a.png"}]}}}]}"#;

#[test]
fn collection_with_an_environment() {
    let environment =
        br#"{"values":[{"key":"version","value":"v2"},{"key":"tenant","value":"hunter4","type":"secret"}]}"#;
    let imported = imported(COLLECTION, &Options { environment: Some(environment), ..ALL });
    assert_eq!(imported.result.environment, ["API_LOOP", "API_SHOP", "API_TENANT", "API_TOKEN"]);
    let omitted = &imported.result.not_carried_over;
    assert_eq!((count(omitted, "scripts"), count(omitted, "upload")), (1, 1));
    assert_lines(
        &imported,
        &[
            "# Orders / Get order\n[[request]]\nclass = \"get_order\"\npath = \"/v2/orders/7?a={{timestamp}}\"",
            "headers.X-Tenant = \"{{env.API_TENANT}}\"\nheaders.Authorization = \"Bearer {{env.API_TOKEN}}\"",
            r#"body = '{"id":"{{uuid}}","n":{{random_int}},"of":{{env.API_LOOP}}}'"#,
            r#"body = '{"query":"{a{b}}","variables":{}}'"#,
            r#"multipart."a b" = "1""#,
        ],
    );
    assert_eq!(imported.toml.matches("Bearer").count(), 2);
}

#[test]
fn a_variable_cannot_name_another_programs_environment() {
    let collection = r#"{"item":[{"request":"{{url}}/a?home={{env.HOME}}&path={{PATH}}"}]}"#;
    assert_eq!(imported(collection, &READS).result.environment, ["API_ENV_HOME", "API_PATH"]);
}

#[test]
fn each_dynamic_variable_is_drawn_anew_and_comments_are_removed() {
    let raw = r#"{/* {{a}} */"a":"{{$guid}}","b":"{{$guid}}","c":"\"//h/*","n":[{{$randomInt}},{{$randomInt}}]}// b"#;
    let body = serde_json::json!({"mode": "raw", "raw": raw, "options": {"raw": {"language": "json"}}});
    let item = serde_json::json!({"name": "Créer une note", "request": {"method": "POST", "url": "h/", "body": body}});
    let imported = imported(&format!(r#"{{"item":[{item},{item}]}}"#), &ALL);
    let sent = r#"{"a":"{{uuid}}","b":"{{uuid_2}}","c":"\"//h/*","n":[{{random_int}},{{random_int_2}}]}"#;
    assert_eq!(imported.toml.matches(&format!("body = '{sent}'")).count(), 2, "{}", imported.toml);
    assert_lines(&imported, &[r#"class = "creer_une_note""#]);
}

#[test]
fn the_value_of_a_secret_variable_is_replaced_elsewhere() {
    let collection = r#"{"variable":[{"key":"pw","value":"hunter2"}],"item":[{"request":"h/?a={{pw}}&b=hunter2"}]}"#;
    assert_lines(&imported(collection, &READS), &[r#"path = "/?a={{env.API_PW}}&b={{env.API_PW}}""#]);
}
