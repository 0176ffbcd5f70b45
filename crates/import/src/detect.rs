//! Tells from a file's content what it is.

use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde_json::Value;

use crate::{curl, json};

pub enum Source {
    Curl,
    OpenApi(Value),
    Postman(Value),
    Har(Value),
}

const COMPOSE: &str = "this is a compose file, which describes servers and has no requests; start them, give their \
                       URL as the target, and import the application's OpenAPI description or curl commands";

pub fn source(text: &str) -> Result<Option<Source>, BadInput> {
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let has_yaml_key = |key: &str| {
        let mut keys = text.lines().filter_map(|line| line.split_once(':'));
        keys.any(|(name, _)| name.trim_end().trim_matches(['"', '\'']) == key)
    };
    let imports_k6 = |line: &str| {
        ["import ", "const ", "} from"].iter().any(|start| line.starts_with(start))
            && ["'k6'", "\"k6\"", "'k6/", "\"k6/"].iter().any(|module| line.contains(module))
    };
    if text.trim_start().starts_with('{') {
        json::parse(text).and_then(of_document)
    } else if lines().any(|line| ["[[request]]", "[[visit]]"].iter().any(|table| line.starts_with(table))) {
        Ok(None)
    } else if has_yaml_key("openapi") || has_yaml_key("swagger") {
        json::parse_yaml(text).and_then(of_document)
    } else if has_yaml_key("services") {
        refuse!("{COMPOSE}")
    } else if lines().any(imports_k6) {
        refuse!(
            "this is a k6 script, and corewise runs no JavaScript; import the OpenAPI description, Postman collection \
             or HAR file of the same requests with 'corewise workload import', or write them as a workload file"
        )
    } else {
        let is_command = |line: &str| line.trim_start_matches("$ ").split(' ').next().is_some_and(curl::is_curl);
        Ok(lines().any(is_command).then_some(Source::Curl))
    }
}

fn of_document(mut document: Value) -> Result<Option<Source>, BadInput> {
    let has = |pointer: &str| document.pointer(pointer).is_some();
    if has("/openapi") || has("/swagger") {
        Ok(Some(Source::OpenApi(document)))
    } else if has("/log/entries") {
        Ok(Some(Source::Har(document)))
    } else if has("/item") {
        Ok(Some(Source::Postman(document)))
    } else if has("/collection/item") {
        Ok(document.get_mut("collection").map(Value::take).map(Source::Postman))
    } else if has("/requests") && has("/order") {
        refuse!("this is a Postman collection of version 1; export it again as version 2.1")
    } else if has("/values") {
        refuse!("this is a Postman environment; give it to 'corewise workload import COLLECTION' as --environment")
    } else if has("/services") {
        refuse!("{COMPOSE}")
    } else {
        Ok(None)
    }
}
