#![allow(clippy::unwrap_used, clippy::panic)]

mod curl;
mod har;
mod limits;
mod openapi;
mod postman;

use corewise_import::{Imported, Options, import};
use corewise_model::results::import::Omission;
use corewise_workload::file::{self, ParseContext};

const READS: Options = Options { allows_method: &|method| method == "GET", environment: None, host: None };
const ALL: Options = Options { allows_method: &|_| true, ..READS };

/// Imports `input`, and checks that the workload is valid with just the environment variables that it lists.
/// Every credential in these tests has `hunter` in it.
fn imported(input: &str, options: &Options) -> Imported {
    let imported = import(input.as_bytes(), options).unwrap();
    assert_valid(&imported.toml, &imported.result.environment);
    assert!(!format!("{imported:?}").contains("hunter"), "{}", imported.toml);
    imported
}

fn assert_valid(toml: &str, variables: &[String]) {
    let environment = |name: &str| variables.iter().any(|listed| listed == name).then(|| b"x".to_vec());
    let folder = env!("CARGO_MANIFEST_DIR").as_ref();
    let context =
        ParseContext { folder, environment: &environment, default_think: Default::default(), sends_messages: false };
    if let Err(error) = file::parse("imported.toml", toml.as_bytes(), &context) {
        panic!("{error}\n{toml}");
    }
}

fn refusal(input: &str, options: &Options) -> String {
    import(input.as_bytes(), options).unwrap_err().0
}

#[track_caller]
fn assert_lines(imported: &Imported, lines: &[&str]) {
    for line in lines {
        assert!(imported.toml.contains(&format!("\n{line}\n")), "{line}\nis not in\n{}", imported.toml);
    }
}

fn count(omissions: &[Omission], word: &str) -> usize {
    omissions.iter().filter(|omission| omission.reason.contains(word)).map(|omission| omission.count).sum()
}
