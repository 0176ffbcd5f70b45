//! What a command left when it ended. All its JSON is held to the schema.

use std::cell::Cell;
use std::path::Path;
use std::process::Child;

use serde_json::{Value, json};

use super::ROOT;

thread_local! {
    /// Each test has a thread of its own.
    static WAS_STALLED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
    json: Value,
}

impl From<Child> for Finished {
    fn from(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let (out, err) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        // `scripts/test` looks for this line in the output of a test that failed.
        let was_stalled = err.contains("the generator could not keep up") || out.contains("\"steal_time\"");
        if was_stalled && !WAS_STALLED.replace(true) {
            println!("The machine stalled the generator or had steal time in this test.");
        }
        let json = if out.starts_with('{') { checked(&out) } else { Value::Null };
        Self { code: output.status.code(), out, err, json }
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.err, self.out);
        self
    }

    /// The value at a path such as `requests.ok`.
    #[track_caller]
    pub fn get(&self, path: &str) -> &Value {
        let value = self.json.pointer(&format!("/{}", path.replace('.', "/")));
        value.unwrap_or_else(|| panic!("no {path} in {}{}", self.out, self.err))
    }

    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        self.get(path).as_f64().unwrap_or_else(|| panic!("{path} is no number in {}{}", self.out, self.err))
    }

    #[track_caller]
    pub fn within(&self, path: &str, range: impl std::ops::RangeBounds<f64> + std::fmt::Debug) -> &Self {
        assert!(range.contains(&self.number(path)), "{path} is not in {range:?}: {}{}", self.err, self.out);
        self
    }

    #[track_caller]
    pub fn has<T: std::fmt::Debug>(&self, path: &str, value: T) -> &Self
    where
        Value: PartialEq<T>,
    {
        assert!(*self.get(path) == value, "{path} is not {value:?}: {}{}", self.err, self.out);
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.out.contains(words) || self.err.contains(words), "no {words:?} in {}{}", self.err, self.out);
        self
    }

    #[track_caller]
    pub fn doubt(&self, code: &str) -> &Value {
        let doubt = self.get("doubts").as_array().unwrap().iter().find(|doubt| doubt["code"] == code);
        doubt.unwrap_or_else(|| panic!("no doubt {code} in {}{}", self.err, self.out))
    }
}

fn checked(text: &str) -> Value {
    let json: Value = serde_json::from_str(text).unwrap();
    let docs = Path::new(ROOT).join("docs").canonicalize().unwrap();
    let file = match json["question"].as_str() {
        None | Some("load" | "capacity") => "output.schema.json".to_owned(),
        Some(question) => format!("schemas/{question}.json"),
    };
    // The published schemas allow later keys. Today's output must have none that they do not describe.
    let closed = json!({"$ref": format!("file://{}/{file}", docs.display()), "unevaluatedProperties": false});
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:output", closed).unwrap();
    let index = compiler.compile("urn:output", &mut schemas).unwrap();
    schemas.validate(&json, index).unwrap_or_else(|error| panic!("{error:#}\n{text}"));
    if let Some(requests) = json.get("requests").filter(|requests| requests.is_object()) {
        let parts: u64 =
            ["ok", "failed", "timed_out", "unsent"].iter().map(|key| requests[key].as_u64().unwrap()).sum();
        assert_eq!(requests["scheduled"], parts, "{text}");
    }
    json
}
