//! `corewise site`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::writing::{OutputFolder, Overwrite, unwritten};
use corewise_model::results::{CommandError, ErrorCode};
use corewise_workload::recording::{Methods, RecordingSelection, ReplayOptions};
use corewise_workload::site::ServedSite;

use crate::experiment::recording::Recordings;
use crate::output::note;
use crate::signals;
use crate::study::values::pair;
use crate::study::workload_keys::{WorkloadKeys, is_workload_key};

/// Write a workload's site to a folder, for a server that corewise does not start as a stack
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise site support -o /srv/support
  corewise site access.log.gz -o stand-in/")]
pub struct Arguments {
    /// The workload: default, static, support, or a recording for its stand-in site
    workload: String,
    /// The folder to write; it must be new or empty
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Write to a folder that is not empty, and replace its files of the same names
    #[arg(long)]
    force: bool,
    /// workload.scale or workload.seed; give the run the same (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
}

pub fn run(Arguments { ref workload, ref out, force, ref set }: Arguments) -> Result<(), CommandError> {
    let folder = out.display();
    let overwrite = Overwrite { force, inputs: &[workload.into()] };
    overwrite.check_folder(out)?;
    let recordings = Recordings::default();
    let site = site(workload, set, &recordings)?;
    let interrupted = signals::watch()?;
    let output = OutputFolder::begin(out)?;
    site.write(output.draft(), &interrupted).map_err(|error| match error.kind() {
        ErrorKind::Interrupted => ErrorCode::Interrupted.with_message("interrupted; nothing was written"),
        _ => unwritten(out, error),
    })?;
    output.keep(overwrite)?;
    let flags = if let ServedSite::StandIn(_) = site { " --set workload.stand_in=true" } else { "" };
    note(&format!(
        "Wrote {folder}. Serve it as the document root, and use: corewise capacity URL --workload {workload}{flags}"
    ));
    Ok(())
}

fn site(workload: &str, set: &[(String, String)], recordings: &Recordings) -> Result<ServedSite, CommandError> {
    let kind = match workload.parse() {
        Ok(kind) => kind,
        Err(unknown) if !workload.contains(['/', '.']) && !Path::new(workload).exists() => {
            return Err(CommandError::from(unknown));
        }
        Err(_) if !set.is_empty() => {
            return Err(
                ErrorCode::BadInput.with_message("a stand-in site depends only on its recording; leave out --set")
            );
        }
        Err(_) => {
            let selection = RecordingSelection { files: vec![workload.into()], ..RecordingSelection::default() };
            let options =
                ReplayOptions { in_order: true, methods: Methods::All, replaced: Vec::new(), to_stand_in: true };
            return recordings.load(selection, options).map(|(_, site)| site);
        }
    };
    let mut keys = WorkloadKeys::new(set);
    let site = keys.site(kind)?;
    if keys.refuse_unused().is_err() || set.iter().any(|(key, _)| !is_workload_key(key)) {
        return Err(ErrorCode::BadInput.with_message("a site depends only on workload.scale and workload.seed"));
    }
    Ok(ServedSite::Generated(site))
}
