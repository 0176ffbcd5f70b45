//! The sessions of httperf's `--wsesslog`: each is a visit, and each of its bursts is a page.

use std::iter::Peekable;
use std::str::Chars;

use corewise_model::classes::ALL;
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use corewise_model::units::Span;

use super::input::check_request_count;
use super::list;
use crate::Visits;
use crate::browsing::Browsing;
use crate::page::{Page, Script, ThinkTime};
use crate::pick::Pick;
use crate::step::Step;

const OPTIONS: [&str; 3] = ["method", "think", "contents"];
const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "TRACE", "PROPFIND", "REPORT"];

pub fn is_option(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| OPTIONS.contains(&name))
}

pub fn parse(text: &str, default_think: Span) -> Result<Visits, BadInput> {
    let (mut steps, mut scripts) = (Vec::new(), vec![Script::new()]);
    let mut reader = SessionReader { rest: text.chars().peekable(), line: 1 };
    while let (Some(&first), Some(script)) = (reader.rest.peek(), scripts.last_mut()) {
        let line = reader.line;
        if first == '#' {
            reader.skip_line();
            continue;
        }
        match reader.request().map_err(|cause| cause.within(format!("line {line}")))? {
            None => scripts.push(Script::new()),
            Some((step, think)) => {
                if script.is_empty() || !first.is_whitespace() {
                    script.push(Page { think: ThinkTime::Fixed(default_think.as_secs_f64()), ..Page::default() });
                }
                if let Some(page) = script.last_mut() {
                    page.steps.push(steps.len());
                    page.think = think.unwrap_or(page.think);
                }
                steps.push(step);
                check_request_count(steps.len())?;
            }
        }
        reader.skip_line();
    }
    check_request_count(steps.len())?;
    scripts.retain(|script| !script.is_empty());
    Ok(Visits::new(Browsing::Scripts { steps, scripts, pick: Pick::InTurn }, false))
}

struct SessionReader<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl SessionReader<'_> {
    fn skip_line(&mut self) {
        self.rest.find(|&c| c == '\n');
        self.line += 1;
    }

    /// The next word of this line, up to `end`.
    fn word(&mut self, end: char) -> Option<String> {
        while self.rest.next_if(|&c| c != '\n' && c.is_whitespace()).is_some() {}
        self.rest.peek().filter(|&&c| c != '\n')?;
        Some(std::iter::from_fn(|| self.rest.next_if(|&c| c != end && !c.is_whitespace())).collect())
    }

    /// This line's request and think time, unless the line is blank.
    fn request(&mut self) -> Result<Option<(Step, Option<ThinkTime>)>, BadInput> {
        let Some(url) = self.word(' ') else { return Ok(None) };
        let (mut step, mut think) = (Step::get(ALL, &list::literal_path(&url)?), None);
        while let Some(option) = self.word('=') {
            match (option.as_str(), self.rest.next_if_eq(&'=')) {
                ("contents", Some(_)) => step.body = self.contents()?.into(),
                ("think", Some(_)) => {
                    let time: Span = self.word(' ').unwrap_or_default().parse()?;
                    think = Some(ThinkTime::Fixed(time.as_secs_f64()));
                }
                ("method", Some(_)) => {
                    let typed = self.word(' ').unwrap_or_default();
                    let method = METHODS.iter().find(|method| typed.to_uppercase().starts_with(*method));
                    step.method = method.ok_or_else(|| unknown("method", &typed, METHODS))?.parse()?;
                }
                (name, None) if OPTIONS.contains(&name) => return refuse!("write {name}=VALUE, without spaces"),
                _ => return Err(unknown("option", &option, OPTIONS)),
            }
        }
        Ok(Some((step, think)))
    }

    /// Quoted as in a shell, except that a backslash escapes within single quotes too.
    fn contents(&mut self) -> Result<String, BadInput> {
        let (mut contents, mut quote) = (String::new(), None);
        while let Some(c) = self.rest.next_if(|&c| c != '\n' && (quote.is_some() || !matches!(c, ' ' | '\t'))) {
            match c {
                '\\' => {
                    let Some(escaped) = self.rest.next() else { return refuse!("the file ends after a backslash") };
                    self.line += usize::from(escaped == '\n');
                    contents.push(match escaped {
                        'n' => '\n',
                        'r' => '\r',
                        't' => '\t',
                        other => other,
                    });
                }
                '"' | '\'' if quote.is_none() => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                _ => contents.push(c),
            }
        }
        quote.map_or(Ok(contents), |quote| refuse!("a {quote} is not closed; to go on, end the line with a backslash"))
    }
}
