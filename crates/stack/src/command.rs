//! Turns `--command` and the flags that go with it into a stack.

use std::collections::{BTreeMap, BTreeSet};

use corewise_model::refuse;
use corewise_model::settings::Settings;
use corewise_model::text::{BadInput, nearest_spelling};

use crate::profile::{FORMAT_VERSION, ProcessSpec, ReadinessSpec, StackProfile};
use crate::setting::{SettingType, StackSetting, TemplateText};
use crate::stack::{UserDefined, UserProcess};
use crate::{Stack, template};

/// The placeholders that need no `--set`.
const PLACEHOLDERS: [&str; 7] = ["port", "address", "ip", "replica", "cores", "cpu_list", "workers"];
/// The prefix of a placeholder that names one of corewise's own environment variables.
const VARIABLE_PREFIX: &str = "env.";
/// A worker that blocks leaves its core idle, so more than one for each core can help.
const WORKERS_TO_TRY: &str = "workers={{cores}},{{ cores * 2 }},{{ cores * 4 }}";

/// A server given by `--command` and its related flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerCommand {
    pub line: String,
    /// Its name in messages and reports.
    pub name: String,
    pub env: BTreeMap<String, String>,
    /// A path that returns a status under 400 once the server is ready. Without one, any response to `/` will do.
    pub ready: Option<String>,
    pub stop: Option<String>,
    /// The value of each `{{env.NAME}}`, by its name.
    pub filled_in: BTreeMap<String, String>,
}

impl Stack {
    /// A stack of one process. Each placeholder becomes a setting, so it must be among the keys of `settings`.
    pub fn of_command(command: &ServerCommand, settings: &Settings) -> Result<Self, BadInput> {
        let mut used = Placeholders(BTreeSet::new(), &command.filled_in);
        let mut words = used.words("--command", &command.line)?;
        let env = command.env.iter().map(|(name, value)| Ok((name.clone(), used.template(value)?)));
        let env = env.collect::<Result<_, _>>()?;
        let has_port = used.0.contains("port") || used.0.contains("address");
        let process = ProcessSpec {
            tier: "server".to_owned(),
            program: words.remove(0).0,
            arguments: words,
            env,
            ready: ReadinessSpec {
                path: Some(used.template(command.ready.as_deref().unwrap_or("/"))?.0),
                any_status: command.ready.is_none(),
                ..ReadinessSpec::default()
            },
            stop_command: command.stop.as_ref().map_or(Ok(Vec::new()), |stop| used.words("--stop-command", stop))?,
            ..ProcessSpec::default()
        };
        let settings = used.settings(settings)?;
        if !has_port {
            return refuse!(
                "the command has no {{{{port}}}}, so corewise cannot tell the server where to listen; write it where \
                 the port goes, or pass it as in --env PORT={{{{port}}}}. To measure a server that runs already, give \
                 its URL"
            );
        }
        let own = UserDefined { processes: vec![UserProcess::of(&process)], ..UserDefined::default() };
        let profile = StackProfile {
            format_version: FORMAT_VERSION,
            description: command.name.clone(),
            processes: vec![process],
            vary: Vec::from_iter(settings.contains_key("workers").then(|| WORKERS_TO_TRY.to_owned())),
            settings,
            ..StackProfile::default()
        };
        Ok(Self { name: command.name.clone(), profile, own, ..Self::default() })
    }
}

/// The placeholder names used so far, and the values of the environment variables that may be named.
struct Placeholders<'a>(BTreeSet<String>, &'a BTreeMap<String, String>);

impl Placeholders<'_> {
    /// Splits a command line into one or more words, each a template.
    fn words(&mut self, flag: &str, line: &str) -> Result<Vec<TemplateText>, BadInput> {
        // Without this, `{{ port }}` would be three words.
        let line = rewrite(line, str::to_owned, |name| Ok(format!("{{{{{name}}}}}")))?;
        let words = shell_words::split(&line).map_err(|error| BadInput(format!("{flag}: {error}")))?;
        let Some(program) = words.first() else { return refuse!("{flag} is empty") };
        if let Some((name, value)) = program.split_once('=').filter(|(name, _)| template::is_name(name)) {
            // Any other value may be a secret.
            let value = if value.strip_prefix("{{").is_some_and(|rest| rest.ends_with("}}")) { value } else { "VALUE" };
            return refuse!("{flag} runs without a shell, so '{name}={value}' sets nothing; use --env {name}={value}");
        }
        if let Some(sign) = shell_metacharacter(&line) {
            return refuse!(
                "{flag} runs without a shell, so '{sign}' would be passed on as it is; put it in single quotes if you \
                 mean that, or else use a script or sh -c '...'"
            );
        }
        words.iter().map(|word| self.template(word)).collect()
    }

    /// Escapes `text` into a template in which only the placeholders are special.
    fn template(&mut self, text: &str) -> Result<TemplateText, BadInput> {
        let literal = |text: &str| text.replace('{', "{{'{'}}");
        let placeholder = |name: &str| match name.strip_prefix(VARIABLE_PREFIX) {
            Some(variable) => match self.1.get(variable) {
                Some(value) => Ok(literal(value)),
                None => refuse!("the environment variable {variable} is not set"),
            },
            None => {
                self.0.insert(name.to_owned());
                Ok(format!("{{{{{name}}}}}"))
            }
        };
        rewrite(text, literal, placeholder).map(TemplateText)
    }

    fn settings(&self, given: &Settings) -> Result<BTreeMap<String, StackSetting>, BadInput> {
        given.keys().try_for_each(|key| template::check_name(key))?;
        let valid = || PLACEHOLDERS.into_iter().chain(given.keys().map(String::as_str));
        if let Some(name) = self.0.iter().find(|name| !valid().any(|valid| valid == *name)) {
            let hint = match nearest_spelling(name, valid()) {
                Some(word) => format!("did you mean {{{{{word}}}}}?"),
                None => format!("give it a value with --set {name}=VALUE, or use one of: {}", PLACEHOLDERS.join(", ")),
            };
            return refuse!("unknown placeholder {{{{{name}}}}}; {hint}");
        }
        if let Some(key) = given.keys().find(|key| !self.0.contains(*key)) {
            let hint = match nearest_spelling(key, self.0.iter().map(String::as_str)) {
                Some(word) => format!("did you mean '{word}'?"),
                None => format!("write {{{{{key}}}}} where its value belongs"),
            };
            return refuse!("nothing in the command uses the setting '{key}'; {hint}");
        }
        let names = self.0.iter().filter(|name| *name == "workers" || given.contains_key(*name));
        Ok(names.map(|name| (name.clone(), setting(name))).collect())
    }
}

fn setting(name: &str) -> StackSetting {
    let description = format!("Fills in {{{{{name}}}}}");
    let text = StackSetting { description, kind: SettingType::Text, default: None, range: None, choices: Vec::new() };
    match name {
        "workers" => {
            StackSetting { kind: SettingType::Integer, default: Some(TemplateText("{{cores}}".to_owned())), ..text }
        }
        _ => text,
    }
}

/// Rewrites each `{{name}}` in `text` with `placeholder`, and the text between them with `literal`.
fn rewrite(
    mut text: &str,
    literal: impl Fn(&str) -> String,
    mut placeholder: impl FnMut(&str) -> Result<String, BadInput>,
) -> Result<String, BadInput> {
    let mut rewritten = String::new();
    while let Some((before, rest)) = text.split_once("{{") {
        let Some((name, after)) = rest.split_once("}}") else {
            let name = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
            return refuse!("'{{{{{name}' lacks its '}}}}'");
        };
        if !template::is_name(name.trim().strip_prefix(VARIABLE_PREFIX).unwrap_or(name.trim())) {
            return refuse!("{{{{{name}}}}} is not a placeholder, whose name has only letters, digits and underscores");
        }
        rewritten += &(literal(before) + &placeholder(name.trim())?);
        text = after;
    }
    Ok(rewritten + &literal(text))
}

/// The first character that a shell would act on.
fn shell_metacharacter(line: &str) -> Option<char> {
    let (mut quote, mut previous) = (None, ' ');
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None | Some('"'), '\\') => _ = characters.next(),
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, '|' | '&' | ';' | '<' | '>' | '$' | '`') => return Some(character),
            (None, '~') if previous == ' ' => return Some(character),
            _ => {}
        }
        previous = character;
    }
    None
}
