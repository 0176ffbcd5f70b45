//! The options that Node.js and the JVM must be started with, for the profiler to name their functions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::launch::Launch;

const NODE_OPTIONS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const JAVA_OPTIONS: &str = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
const NODE_PRELOAD: &str = "corewise-profiling.cjs";

/// Adds them to the environment of each server process, since any may start a runtime through a script.
pub fn add(launches: &mut [Launch], scratch: &Path) -> io::Result<()> {
    let preload = write_preload(scratch)?;
    for launch in launches.iter_mut().filter(|launch| !launch.once) {
        for (name, options) in variables(&preload) {
            let given = launch.run.env.remove(name).or_else(|| env::var(name).ok());
            launch.run.env.insert(name.to_owned(), appended(given.as_deref(), &options));
        }
    }
    Ok(())
}

/// Writes the script that Node.js loads first, for any user to read.
pub fn write_preload(scratch: &Path) -> io::Result<PathBuf> {
    let path = scratch.join(NODE_PRELOAD);
    fs::write(&path, include_str!("profiling_options.cjs"))?;
    fs::set_permissions(&path, Permissions::from_mode(0o644)).map(|()| path)
}

/// Each environment variable with its options, for a server that finds the script at `preload`.
pub fn variables(preload: &Path) -> [(&'static str, String); 2] {
    let node_options = format!("{NODE_OPTIONS} --require {}", quoted(preload));
    [("NODE_OPTIONS", node_options), ("JAVA_TOOL_OPTIONS", JAVA_OPTIONS.to_owned())]
}

/// Keeps the value that the variable would have had.
pub fn appended(given: Option<&str>, options: &str) -> String {
    given.map_or_else(|| options.to_owned(), |given| format!("{given} {options}"))
}

/// A path as one word of `NODE_OPTIONS`.
fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}
