//! `corewise site`.

use std::path::PathBuf;

use clap::Args;
use corewise_model::answer::{Problem, ProblemCode};
use corewise_workload::site::Kind;

use crate::output::note;
use crate::study::pair;
use crate::study::workload_keys::{Keys, is_workload_key};

/// Write a workload's site to a folder, for a server that corewise does not start as a stack
#[derive(Args)]
pub struct Arguments {
    /// The workload: default, static or support
    workload: Kind,
    /// The folder to write; it must be new or empty
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// workload.scale or workload.seed; give the run the same (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
}

pub fn run(Arguments { workload, out, set }: &Arguments) -> Result<(), Problem> {
    let mut keys = Keys::new(set);
    let site = keys.site(*workload)?;
    if keys.refuse_unused().is_err() || set.iter().any(|(key, _)| !is_workload_key(key)) {
        return Err(ProblemCode::BadInput.because("a site depends only on workload.scale and workload.seed"));
    }
    let folder = out.display();
    if out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(ProblemCode::BadInput.because(format!("{folder} is not empty; name a new folder with -o")));
    }
    let written = site.write(out, &false.into());
    written.map_err(|error| ProblemCode::BadInput.because(format!("cannot write {folder}: {error}")))?;
    note(&format!(
        "Wrote {folder}. Serve it as the document root, and use: corewise capacity URL --workload {workload}"
    ));
    Ok(())
}
