//! The options that Node.js and the JVM must be started with, for the profiler to name their functions.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, io};

use crate::launch::Launch;
use crate::scratch::Folders;

const NODE_OPTIONS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const JAVA_OPTIONS: &str = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
const NODE_PRELOAD: &str = "corewise-profiling.cjs";

/// Adds them to the environment of each server process, since any may start a runtime through a script.
pub fn add(launches: &mut [Launch], folders: &Folders) -> io::Result<()> {
    folders.write(NODE_PRELOAD, include_str!("profiling_options.cjs"))?;
    let node_options = format!("{NODE_OPTIONS} --require {}", quoted(&folders.scratch.join(NODE_PRELOAD)));
    for launch in launches.iter_mut().filter(|launch| !launch.once) {
        append(&mut launch.run.env, "NODE_OPTIONS", &node_options);
        append(&mut launch.run.env, "JAVA_TOOL_OPTIONS", JAVA_OPTIONS);
    }
    Ok(())
}

/// Keeps the value that the process would have had: its own, or else the one that it inherits.
fn append(variables: &mut BTreeMap<String, String>, name: &str, options: &str) {
    let given = variables.remove(name).or_else(|| env::var(name).ok());
    variables.insert(name.to_owned(), given.map_or_else(|| options.to_owned(), |given| format!("{given} {options}")));
}

/// A path as one word of `NODE_OPTIONS`.
fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}
