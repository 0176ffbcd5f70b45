use crate::*;

pub const FASTAPI: &str = r##"{"openapi":"3.1.0","paths":{
"/token":{"post":{"operationId":"login_token_post","requestBody":{"required":true,"content":{
  "application/x-www-form-urlencoded":{"schema":{"required":["username","password"],"properties":{
    "username":{"type":"string"},"password":{"type":"string"},"client_secret":{"type":"string"}}}}}}}},
"/health":{"get":{"summary":"Health\n[[request]]"}},
"/items/":{"post":{"operationId":"create_item_items__post","security":[{"Password":[]}],
  "requestBody":{"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Item"}}}}}},
"/items/{item_id}":{"get":{"operationId":"read_item_items__item_id__get","security":[{"Password":["read"]}],
  "parameters":[{"name":"item_id","in":"path","required":true,"schema":{"type":"integer","exclusiveMinimum":9}},
    {"name":"q","in":"query","schema":{"anyOf":[{"type":"string"},{"type":"null"}]}},
    {"name":"tag","in":"query","schema":{"type":"array","examples":[["a","b c"]]}}]}}},
"components":{"securitySchemes":{"Password":{"type":"oauth2","flows":{"password":{"tokenUrl":"token"}}}},
"schemas":{"Item":{"required":["id","name","price","due","parts","kind"],"properties":{
  "id":{"type":"integer","readOnly":true},"name":{"type":"string","minLength":6},"kind":{"enum":["new","used"]},
  "price":{"type":"number","exclusiveMinimum":0,"exclusiveMaximum":1},
  "due":{"anyOf":[{"type":"null"},{"type":"string","format":"date"}]},
  "parts":{"type":"array","items":{"$ref":"#/components/schemas/Item"}}}}}}}"##;

pub const SWAGGER: &str = "
swagger: '2.0'
basePath: /v1/
securityDefinitions:
  key: {type: apiKey, in: query, name: appid}
security: [{key: []}]
paths:
  /pets:
    parameters: [{name: sizes, in: query, required: true, type: array, minItems: 2, items: {type: integer}}]
    get:
      operationId: listPets
      responses: {200: {description: ok}}
    post:
      operationId: page
      security: []
      parameters: [{name: pet, in: body, schema: {allOf: [{$ref: 'https://h/pet.json'}, {example: {country: no}}]}}]
      responses: {303: {description: made}}
";

#[test]
fn fastapi_description() {
    let imported = imported(FASTAPI, &ALL);
    assert_eq!(imported.result.environment, ["API_PASSWORD", "API_TOKEN", "API_USERNAME"]);
    assert_lines(
        &imported,
        &[
            "class = \"read_item\"\npath = \"/items/10?tag=a&tag=b%20c\"\nheaders.Authorization = \"Bearer {{env.API_TOKEN}}\"",
            r#"body = '{"due":"2024-01-15","kind":"new","name":"textte","parts":[],"price":0.5}'"#,
            r#"body = "password={{env.API_PASSWORD}}&username={{env.API_USERNAME}}""#,
            "path = \"/health\"\n",
        ],
    );
}

#[test]
fn the_login_works_once_its_steps_are_followed() {
    let imported = imported(FASTAPI, &READS);
    assert_eq!((imported.result.requests, imported.result.skipped), (2, 2));
    let [before, login, after] = imported.toml.split("# ----").collect::<Vec<_>>()[..] else { panic!("no login") };
    assert!(login.contains("# path = \"/token\"") && login.contains("&scope=read"), "{login}");
    let edited = [before, &login.replace("\n# ", "\n"), after].concat().replace("{{env.API_TOKEN}}", "{{token}}");
    assert_valid(&edited, &["API_USERNAME".into(), "API_PASSWORD".into()]);
}

#[test]
fn swagger_in_yaml() {
    let imported = imported(SWAGGER, &ALL);
    assert_eq!(count(&imported.result.not_carried_over, "$ref"), 1);
    assert_lines(
        &imported,
        &[
            "class = \"list_pets\"\npath = \"/v1/pets?sizes=1%2C1&appid={{env.API_APPID}}\"",
            "class = \"request_page\"\nmethod = \"POST\"\npath = \"/v1/pets?sizes=1%2C1\"",
            "body = '{\"country\":\"no\"}'\nstatus = 303",
        ],
    );
}

#[test]
fn the_base_path_comes_from_the_first_server() {
    for (url, path) in
        [("https://{host}:8443/{v}/", "/v2/a"), ("/api", "/api/a"), ("api", "/api/a"), ("http://h", "/a")]
    {
        let description = format!(
            "openapi: 3.0.3\nservers: [{{url: '{url}', variables: {{v: {{default: v2}}}}}}]\npaths: {{/a: {{get: {{}}}}}}"
        );
        assert_lines(&imported(&description, &READS), &[&format!("path = \"{path}\"")]);
    }
}

#[test]
fn examples_of_strings_are_sent_as_strings() {
    let description = "
openapi: 3.0.3
paths:
  /a:
    post:
      parameters: [{name: zip, in: query, example: 01234, schema: {type: string}}]
      requestBody: {content: {application/json: {schema: {properties: {
        a: {type: string, example: 01234}, b: {type: string, example: +1555}, c: {type: string, default: 7},
        d: {type: string, example: 1.10}, e: {type: number, example: 1.1},
        f: {example: {g: [0x1F]}, properties: {g: {items: {type: string}}}}}}}}}
";
    let body = r#"body = '{"a":"01234","b":"+1555","c":"7","d":"text","e":1.1,"f":{"g":["0x1F"]}}'"#;
    assert_lines(&imported(description, &ALL), &[r#"path = "/a?zip=01234""#, body]);
}
