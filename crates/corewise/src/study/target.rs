//! The part of a study that names the server: a URL, a command or a stack.

use std::collections::BTreeMap;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_stack::{Command, Stack};
use url::Url;

use super::Study;
use super::address::parse_url;
use super::workload_keys::is_workload_key;
use crate::secrets::redact::Redactor;
use crate::secrets::variables;

pub const BUILTIN: &str = "builtin";
/// Begins a candidate that is the study's target with other settings.
pub const SET: &str = "set:";
pub const STACK: &str = "stack:";
pub const COMMAND: &str = "command:";

pub enum Target {
    Url(Url),
    Command(Stack),
    /// It serves the site that corewise generates.
    Stack(Stack),
}

impl Study {
    /// Refuses the flags that go with another kind of target.
    pub fn target(&self) -> Result<Target, BadInput> {
        let for_command = [
            ("--env", !self.env.is_empty()),
            ("--ready", self.ready.is_some()),
            ("--stop-command", self.stop_command.is_some()),
        ];
        let for_started = [
            ("--set", self.set.iter().any(|(key, _)| !is_workload_key(key))),
            ("--cores", !self.cores.is_empty()),
            ("--cpu-quota", !self.cpu_quota.is_empty()),
            ("--tune-host", self.tune_host),
        ];
        let for_stack = [("--preset", self.preset.is_some())];
        let forbid = |flags: &[(&str, bool)], reason| match flags.iter().find(|(_, given)| *given) {
            Some((flag, _)) => refuse!("{flag} {reason}"),
            None => Ok(()),
        };
        if self.url.is_none() {
            let for_url = [("--connect-to", !self.connect_to.is_empty()), ("--cacert", self.cacert.is_some())];
            forbid(&for_url, "goes with a URL")?;
        }
        if self.command.is_none() {
            forbid(&for_command, "goes with --command")?;
        }
        match (&self.url, &self.stack, &self.command) {
            (Some(url), None, None) => {
                let reason = "changes the deployment, which corewise cannot do to a URL; use --stack or --command";
                forbid(&[&for_started[..], &for_stack].concat(), reason)?;
                parse_url(url).map(Target::Url)
            }
            (None, None, Some(line)) => {
                forbid(&for_stack, "goes with --stack")?;
                let (env, ready) = (self.env.iter().cloned().collect(), self.ready.as_ref().map(ToString::to_string));
                let (name, stop) = (Redactor::default().command(line), self.stop_command.clone());
                let command = Command { line: line.clone(), name, env, ready, stop, filled_in: self.filled_in()? };
                Stack::of_command(&command, &self.settings()).map(Target::Command)
            }
            (None, stack, None) => Stack::find(stack.as_deref().unwrap_or(BUILTIN)).map(Target::Stack),
            _ => refuse!("give one target only: a URL, --stack or --command"),
        }
    }

    /// The values of the environment variables that it names as `{{env.NAME}}`.
    pub fn filled_in(&self) -> Result<BTreeMap<String, String>, BadInput> {
        let values = variables::named_in(self.text()?.as_bytes())?.into_iter();
        Ok(values.map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned())).collect())
    }
}
