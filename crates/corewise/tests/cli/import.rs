//! Workloads from other tools' files, as a server receives them.

use corewise_testkit::behaviour;
use corewise_testkit::server::KnownServer;
use serde_json::json;

use crate::support::{Finished, TestDir};

const OPENAPI: &str = r#"{"openapi":"3.1.0","security":[{"key":[]}],"paths":{"/items":{"get":{},"post":{}}},
"components":{"securitySchemes":{"key":{"type":"apiKey","in":"header","name":"X-API-Key"}}}}"#;

#[test]
fn an_imported_description_can_be_probed() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    dir.write("openapi.json", OPENAPI);
    let import = "workload import openapi.json -o api.toml";
    dir.json(import).exits(0).has("requests", 1).has("skipped", 1).has("environment", json!(["API_KEY"]));
    dir.json(import).exits(2).says("--force");
    let piped = dir.shell("corewise workload import - -o api.toml --force --methods all < openapi.json");
    Finished::from(piped).exits(0).says("Wrote 2 requests to api.toml");
    let probe = dir.shell(&format!("export API_KEY=letmein; corewise probe {} --workload api.toml", server.url()));
    Finished::from(probe).exits(0).says("GET /items").says("POST /items");
}

#[test]
fn a_run_takes_such_files_directly_and_names_others() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(behaviour::instant()).unwrap());
    dir.write("openapi.json", OPENAPI);
    dir.write("calls.sh", "curl https://shop.example/a\ncurl https://shop.example/b -d n=1\n");
    dir.write("script.js", "import http from 'k6/http';\n");
    dir.write("compose.yaml", "services:\n  web:\n    image: nginx\n");
    dir.write("paths.txt", "/a\n");
    let probe = |workload: &str| dir.run(&format!("probe {} --workload {workload}", server.url()));
    probe("calls.sh").exits(0).says("GET /a").says("left out 1 of its requests: a method");
    probe("calls.sh --methods POST").exits(0).says("POST /b");
    probe("openapi.json").exits(2).says("API_KEY");
    probe("script.js").exits(2).says("k6 script");
    probe("compose.yaml").exits(2).says("compose file");
    probe("paths.txt --methods all").exits(2).says("--methods goes with");
}
