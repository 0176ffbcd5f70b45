//! Recorded traffic as a workload.

use std::cell::RefCell;
use std::path::Path;
use std::str::FromStr;

use corewise_model::refuse;
use corewise_model::results::CommandError;
use corewise_model::text::BadInput;
use corewise_stack::Stack;
use corewise_trace::{ReadOptions, is_recording};
use corewise_workload::recording::{
    Import, Methods, Playlist, PlaylistFiles, RecordingSelection, ReplayOptions, is_sample,
};
use corewise_workload::request::Header;
use corewise_workload::site::ServedSite;
use url::Position;

use crate::secrets::redact::recording_refusal;
use crate::study::candidate::{Candidate, CandidateKind};
use crate::study::target::Target;
use crate::study::{BUILTIN_WORKLOADS, Study, TrafficKeys};

/// The recordings that have been imported. Each is read once for all deployments, since standard input cannot be read
/// again. A [`Playlist`] can be sent only as long as this lives, because it owns the files that agents read.
#[derive(Default)]
pub struct Recordings(RefCell<Vec<Imported>>);

struct Imported {
    selection: RecordingSelection,
    import: Import,
    layouts: Vec<(ReplayOptions, PlaylistFiles)>,
}

impl Recordings {
    /// The requests to send, and the site for a started stack to serve.
    pub fn load(
        &self,
        selection: RecordingSelection,
        options: ReplayOptions,
    ) -> Result<(Playlist, ServedSite), CommandError> {
        let mut all = self.0.borrow_mut();
        let imported = match all.iter().position(|imported| imported.selection == selection) {
            Some(index) => &mut all[index],
            None => {
                let import = Import::new(&selection).map_err(redact_quoted_line)?;
                all.push_mut(Imported { import, selection, layouts: Vec::new() })
            }
        };
        let (_, layout) = match imported.layouts.iter().position(|(known, _)| *known == options) {
            Some(index) => &mut imported.layouts[index],
            None => imported.layouts.push_mut((options.clone(), imported.import.write_playlist(&options)?)),
        };
        Ok((layout.playlist.clone(), layout.stand_in.clone().map(ServedSite::StandIn).unwrap_or_default()))
    }

    /// The most requests that a replay at this speed sends within one second.
    pub fn busiest_second(&self, speed: f64) -> Result<usize, BadInput> {
        let mut most = 0;
        for Imported { import, layouts, .. } in self.0.borrow().iter() {
            for (options, _) in layouts {
                most = most.max(import.most_requests_within(speed, options)?);
            }
        }
        Ok(most)
    }
}

/// An error about a recording may quote one of its lines, which may hold secrets.
pub fn redact_quoted_line(error: CommandError) -> CommandError {
    error.code.with_message(recording_refusal(&error.message))
}

/// The recordings that the workload consists of; empty for any other kind of workload.
pub fn files(traffic: &TrafficKeys) -> Result<Vec<String>, BadInput> {
    let names_recording = |name: &&String| {
        !BUILTIN_WORKLOADS.contains(&name.as_str())
            && (traffic.log_format.is_some() || is_sample(Path::new(name)) || is_recording(Path::new(name)))
    };
    let flags = [
        ("--since", traffic.since.is_some()),
        ("--until", traffic.until.is_some()),
        ("--log-format", traffic.log_format.is_some()),
    ];
    let given_flag = flags.iter().find(|(_, is_given)| *is_given);
    match (&traffic.recordings[..], traffic.workload.as_ref().filter(names_recording), given_flag) {
        ([_, ..], ..) if traffic.workload.is_some() => refuse!("the recording is the workload; leave out --workload"),
        ([], Some(file), _) => Ok(vec![file.clone()]),
        ([], None, Some((flag, _))) => refuse!("{flag} goes with a recording as the --workload"),
        (files, ..) => Ok(files.to_vec()),
    }
}

/// Which requests of the recordings in `files` the study selects, and how it sends them.
pub fn select(
    study: &Study,
    files: &[String],
    target: &Target,
    headers: &[Header],
    to_stand_in: bool,
) -> Result<(RecordingSelection, ReplayOptions), BadInput> {
    // Only `replay` takes `recordings`, and only it keeps the recorded order.
    let in_order = !study.traffic.recordings.is_empty();
    let selection = RecordingSelection {
        files: files.iter().map(Into::into).collect(),
        options: ReadOptions {
            log_format: parsed("--log-format", study.traffic.log_format.as_deref())?,
            since: parsed("--since", study.traffic.since.as_deref())?,
            until: parsed("--until", study.traffic.until.as_deref())?,
        },
        warm_up: study.run.warmup.filter(|span| in_order && !span.is_zero()),
        host: requested_host(study, target, headers),
    };
    let replaced = headers.iter().map(|header| header.name().to_owned()).collect();
    let methods = sent_methods(study, target, to_stand_in).map_err(|cause| cause.within("--methods"))?;
    Ok((selection, ReplayOptions { in_order, methods, replaced, to_stand_in }))
}

fn parsed<T: FromStr<Err = BadInput>>(flag: &str, text: Option<&str>) -> Result<Option<T>, BadInput> {
    text.map(str::parse).transpose().map_err(|cause: BadInput| cause.within(flag))
}

/// The host that requests name: the one given with `-H`, or else that of the URL.
fn requested_host(study: &Study, target: &Target, headers: &[Header]) -> Option<String> {
    match (headers.iter().rfind(|header| header.is("host")), target) {
        (Some(header), _) => Some(header.value().to_owned()),
        // The candidates of a comparison must all get the same requests.
        (None, Target::Url(url)) if study.target.candidates.is_empty() => {
            Some(url[Position::BeforeHost..Position::AfterPort].to_owned())
        }
        (None, _) => None,
    }
}

/// By default, writes go only to a stand-in site on a stack that comes with corewise. Any other may hold real data.
fn sent_methods(study: &Study, target: &Target, to_stand_in: bool) -> Result<Methods, BadInput> {
    let is_shipped = |candidate: Candidate| {
        candidate.kind == CandidateKind::Settings
            || candidate.spec_of(CandidateKind::Stack).is_some_and(Stack::is_shipped)
    };
    let is_harmless = to_stand_in && target.is_shipped_stack() && study.target.candidates().all(is_shipped);
    Ok(named_methods(&study.traffic.methods)?.unwrap_or(if is_harmless { Methods::All } else { Methods::Safe }))
}

/// What `--methods` allows. `None` if it is not given.
pub fn named_methods(names: &[String]) -> Result<Option<Methods>, BadInput> {
    match names {
        [] => Ok(None),
        _ if names.iter().any(|name| name.trim().eq_ignore_ascii_case("all")) => Ok(Some(Methods::All)),
        _ => names.iter().map(|name| name.parse()).collect::<Result<_, _>>().map(Methods::Only).map(Some),
    }
}
