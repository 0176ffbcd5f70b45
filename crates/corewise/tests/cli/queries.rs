//! The queries that `explain` reads from real databases.

use serde_json::Value;

use crate::support::{Finished, TestDir};

const STACKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/queries");

fn explain(dir: &TestDir, stack: &str) -> Finished {
    dir.json(&format!("explain --stack '{stack}' --path / --cores 1 --slo 'p50<9s' --budget 3s --out run")).exits(0)
}

/// Checks that the statement that runs 20 times is the only N+1 query, and that no value is stored.
#[track_caller]
fn names_the_planted_query(database: &str, statement: &str) -> Vec<Value> {
    let dir = TestDir::exclusive();
    let queries = explain(&dir, &format!("{STACKS}/{database}")).get("queries").as_array().unwrap().clone();
    let repeated = Vec::from_iter(queries.iter().filter(|query| query["n_plus_one"] == true));
    assert_eq!(Vec::from_iter(repeated.iter().map(|query| &query["statement"])), [statement], "{queries:?}");
    assert!((15.0..25.0).contains(&repeated[0]["calls_per_request"].as_f64().unwrap()), "{queries:?}");
    assert!(dir.read("run/report.html").contains("The database tier gets a likely N+1 query"));
    assert!(!dir.read("run/trials.jsonl").contains("hunter2"));
    assert_eq!(dir.read("collecting"), "0\n", "the settings are restored before the stack stops");
    dir.assert_nothing_left();
    queries.into_iter().map(|query| query["statement"].clone()).collect()
}

#[test]
#[ignore = "needs PostgreSQL and psycopg2"]
fn an_n_plus_one_query_on_postgresql_is_named_without_its_values() {
    let statements = names_the_planted_query("postgresql", "SELECT typname FROM pg_type WHERE oid = ?");
    assert_eq!(statements.len(), 3, "corewise's own are left out: {statements:?}");
}

#[test]
#[ignore = "needs MariaDB, PHP and php-mysql"]
fn an_n_plus_one_query_on_mariadb_is_named_without_its_values() {
    let statements = names_the_planted_query("mariadb", "SELECT LENGTH (?) + ?");
    assert!(statements.contains(&"(prepared statements)".into()), "{statements:?}");
}

#[test]
#[ignore = "needs MariaDB, PHP and php-mysql"]
fn a_database_without_a_client_is_told_what_to_add() {
    let dir = TestDir::exclusive();
    let read = |file: &str| std::fs::read_to_string(format!("{STACKS}/mariadb/{file}")).unwrap();
    std::fs::create_dir(dir.path("stack")).unwrap();
    dir.write("stack/app.php", read("app.php"));
    dir.write("stack/stack.toml", read("stack.toml").replace("sql_client", "# sql_client"));
    let ran = explain(&dir, "./stack");
    assert!(ran.doubt("queries_unavailable")["remedy"].as_str().unwrap().contains("sql_client = [\"mariadb\""));
}
