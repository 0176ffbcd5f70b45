//! The part of a study that names recorded traffic.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use corewise_model::answer::Problem;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_stack::Stack;
use corewise_trace::{Options, is_recording};
use corewise_workload::recording::{Import, LaidOut, Methods, Playlist, Selection, Sending, is_sample};
use corewise_workload::request::Header;
use corewise_workload::site::Served;
use url::Position;

use super::Study;
use super::target::Target;
use super::workload::NAMES;
use crate::secrets::redact::recording_refusal;

struct Kept {
    selection: Selection,
    import: Import,
    layouts: Vec<(Sending, LaidOut)>,
}

/// Each deployment of a study asks for its workload, standard input can be read only once, and agents read these files
/// for as long as this process runs.
static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

impl Study {
    /// None unless the workload is a recording.
    pub(super) fn recording_files(&self) -> Result<Vec<String>, BadInput> {
        let names_one = |name: &&String| {
            !NAMES.contains(&name.as_str())
                && (self.log_format.is_some() || is_sample(Path::new(name)) || is_recording(Path::new(name)))
        };
        let flags = [
            ("--since", self.since.is_some()),
            ("--until", self.until.is_some()),
            ("--methods", !self.methods.is_empty()),
            ("--log-format", self.log_format.is_some()),
        ];
        match (&self.recordings[..], self.workload.as_ref().filter(names_one), flags.iter().find(|(_, given)| *given)) {
            ([_, ..], ..) if self.workload.is_some() => refuse!("the recording is the workload; leave out --workload"),
            ([], Some(file), _) => Ok(vec![file.clone()]),
            ([], None, Some((flag, _))) => refuse!("{flag} goes with a recording as the --workload"),
            (files, ..) => Ok(files.to_vec()),
        }
    }

    /// With the site that a started stack serves. Only a replay names `recordings`, and only it keeps their order.
    pub(super) fn recording(
        &self,
        files: &[String],
        target: &Target,
        headers: &[Header],
        to_stand_in: bool,
    ) -> Result<(Playlist, Served), Problem> {
        let in_order = !self.recordings.is_empty();
        let moment = |flag, text: &Option<String>| {
            text.as_deref().map(str::parse).transpose().map_err(|cause: BadInput| cause.within(flag))
        };
        let log_format = self
            .log_format
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|cause: BadInput| cause.within("--log-format"))?;
        let selection = Selection {
            files: files.iter().map(Into::into).collect(),
            options: Options {
                log_format,
                since: moment("--since", &self.since)?,
                until: moment("--until", &self.until)?,
            },
            warm_up: self.warmup.filter(|span| in_order && !span.is_zero()),
            host: self.requested_host(target, headers),
        };
        let replaced = headers.iter().map(|header| header.name().to_owned()).collect();
        let methods = self.sent_methods(target, to_stand_in).map_err(|cause| cause.within("--methods"))?;
        lay_out(selection, Sending { in_order, methods, replaced, to_stand_in })
    }

    /// The host that requests name: the one given with `-H`, or else that of the URL.
    fn requested_host(&self, target: &Target, headers: &[Header]) -> Option<String> {
        match (headers.iter().rfind(|header| header.is("host")), target) {
            (Some(header), _) => Some(header.value().to_owned()),
            // The candidates of a comparison must all get the same requests.
            (None, Target::Url(url)) if self.candidates.is_empty() => {
                Some(url[Position::BeforeHost..Position::AfterPort].to_owned())
            }
            (None, _) => None,
        }
    }

    /// Writes go unasked only to a stand-in site on a stack that comes with corewise. Any other may hold real data.
    fn sent_methods(&self, target: &Target, to_stand_in: bool) -> Result<Methods, BadInput> {
        let is_harmless = to_stand_in
            && matches!(target, Target::Stack(stack) if Stack::is_shipped(stack.name()))
            && self
                .candidates
                .iter()
                .all(|it| it.starts_with("set:") || it.strip_prefix("stack:").is_some_and(Stack::is_shipped));
        match &self.methods[..] {
            [] => Ok(if is_harmless { Methods::All } else { Methods::Safe }),
            names if names.iter().any(|name| name.trim().eq_ignore_ascii_case("all")) => Ok(Methods::All),
            names => names.iter().map(|name| name.parse()).collect::<Result<_, _>>().map(Methods::Only),
        }
    }
}

/// A refusal of a recording may quote one of its lines.
pub fn without_values(problem: Problem) -> Problem {
    problem.code.because(recording_refusal(&problem.message))
}

pub fn lay_out(selection: Selection, sending: Sending) -> Result<(Playlist, Served), Problem> {
    let mut all = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = match all.iter().position(|kept| kept.selection == selection) {
        Some(known) => &mut all[known],
        None => all.push_mut(Kept {
            import: Import::new(&selection).map_err(without_values)?,
            selection,
            layouts: Vec::new(),
        }),
    };
    let (_, laid_out) = match kept.layouts.iter().position(|(known, _)| *known == sending) {
        Some(known) => &mut kept.layouts[known],
        None => kept.layouts.push_mut((sending.clone(), kept.import.lay_out(&sending)?)),
    };
    Ok((laid_out.playlist.clone(), laid_out.stand_in.clone().map(Served::StandIn).unwrap_or_default()))
}
