//! Splits a script into commands and words, by the quoting rules of bash or of Windows' cmd. It runs nothing.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::draft::{MAX_OUTPUT_BYTES, TOO_LARGE};
use crate::placeholders::{Placeholders, literal};
use crate::secret_names::is_secret_name;

type Input<'a> = Peekable<Chars<'a>>;

const UNCLOSED: &str = "a quote is not closed; copy the whole curl command";

pub fn commands(script: &str, placeholders: &mut Placeholders) -> Result<Vec<Vec<String>>, BadInput> {
    let first = script.lines().find(|line| line.trim_start().starts_with("curl")).unwrap_or_default();
    let is_cmd = first.ends_with(" ^") || (first.contains(" ^\"") && !first.contains(" '"));
    if is_cmd { cmd(script) } else { Bash { placeholders, variables: BTreeMap::new(), expanded: 0 }.split(script) }
}

#[derive(Default)]
struct Words {
    commands: Vec<Vec<String>>,
    command: Vec<String>,
    word: Option<String>,
}

impl Words {
    fn word(&mut self) -> &mut String {
        self.word.get_or_insert_default()
    }

    fn end_word(&mut self) {
        self.command.extend(self.word.take());
    }

    fn end_command(&mut self) {
        self.end_word();
        if !self.command.is_empty() {
            self.commands.push(std::mem::take(&mut self.command));
        }
    }
}

struct Bash<'a> {
    placeholders: &'a mut Placeholders,
    /// What the script has assigned so far.
    variables: BTreeMap<String, String>,
    /// How many bytes its variables have expanded to.
    expanded: usize,
}

impl Bash<'_> {
    fn split(mut self, script: &str) -> Result<Vec<Vec<String>>, BadInput> {
        let (mut input, mut words) = (script.chars().peekable(), Words::default());
        while let Some(c) = input.next() {
            match c {
                '\n' | ';' | '|' | '&' => {
                    words.end_word();
                    self.note_assignment(&words.command);
                    words.end_command();
                }
                '#' if words.word.is_none() => while input.next_if(|&c| c != '\n').is_some() {},
                '>' | '<' => {
                    // A redirection, with any number before it, ends the arguments.
                    words.word.take_if(|word| word == "2" || word == "1");
                    words.end_command();
                    words.word().push(c);
                }
                '\\' => match input.next() {
                    Some('\n') | None => {}
                    Some(' ') if input.next_if_eq(&'\n').is_some() => {}
                    Some(escaped) => words.word().push(escaped),
                },
                '\'' => until(&mut input, '\'', words.word())?,
                '"' => self.double_quoted(&mut input, words.word())?,
                '$' if input.next_if_eq(&'\'').is_some() => ansi_quoted(&mut input, words.word())?,
                '$' => self.expand(&mut input, words.word())?,
                _ if c.is_whitespace() => words.end_word(),
                _ => words.word().push(c),
            }
        }
        words.end_command();
        Ok(words.commands)
    }

    fn note_assignment(&mut self, command: &[String]) {
        let assignment = match command {
            [word] => word.split_once('='),
            [export, word] if export == "export" => word.split_once('='),
            _ => None,
        };
        if let Some((name, value)) = assignment.filter(|(name, _)| !is_secret_name(name)) {
            self.variables.insert(name.to_owned(), value.to_owned());
        }
    }

    fn double_quoted(&mut self, input: &mut Input, word: &mut String) -> Result<(), BadInput> {
        loop {
            match input.next() {
                None => return refuse!("{UNCLOSED}"),
                Some('"') => return Ok(()),
                Some('\\') if input.next_if_eq(&'\n').is_some() => {}
                Some('\\') => word.push(input.next_if(|&c| "\"\\$`".contains(c)).unwrap_or('\\')),
                Some('$') => self.expand(input, word)?,
                Some(c) => word.push(c),
            }
        }
    }

    /// What follows a `$`. A value that only a shell could know becomes an environment variable.
    fn expand(&mut self, input: &mut Input, word: &mut String) -> Result<(), BadInput> {
        let mut name = String::new();
        if input.next_if_eq(&'(').is_some() {
            until(input, ')', &mut name)?;
            word.push(self.placeholders.environment("output", &name, "the output of a command in the script"));
            return Ok(());
        } else if input.next_if_eq(&'{').is_some() {
            until(input, '}', &mut name)?;
            name.truncate(name.find(|c: char| c != '_' && !c.is_ascii_alphanumeric()).unwrap_or(name.len()));
        } else if input.peek().is_some_and(|&c| c == '_' || c.is_ascii_alphabetic()) {
            name.extend(std::iter::from_fn(|| input.next_if(|&c| c == '_' || c.is_ascii_alphanumeric())));
        }
        match self.variables.get(&name) {
            _ if name.is_empty() => word.push('$'),
            Some(value) => {
                self.expanded += value.len();
                word.push_str(value);
            }
            None => {
                word.push(self.placeholders.environment(&name, &format!("${name}"), &format!("the script's ${name}")))
            }
        }
        if self.expanded > MAX_OUTPUT_BYTES { refuse!("{TOO_LARGE}") } else { Ok(()) }
    }
}

fn until(input: &mut Input, end: char, word: &mut String) -> Result<(), BadInput> {
    word.extend(std::iter::from_fn(|| input.next_if(|&c| c != end)));
    input.next().map_or_else(|| refuse!("{UNCLOSED}"), |_| Ok(()))
}

/// The rest of a `$'…'`.
fn ansi_quoted(input: &mut Input, word: &mut String) -> Result<(), BadInput> {
    let number = |input: &mut Input, radix: u32, first: u32, digits: usize| {
        let digits = std::iter::from_fn(|| input.next_if(|c| c.is_digit(radix))?.to_digit(radix)).take(digits);
        digits.fold(first, |number, digit| number * radix + digit)
    };
    let mut bytes = Vec::new();
    loop {
        let c = match (input.next(), input.peek().copied()) {
            (None, _) => return refuse!("{UNCLOSED}"),
            (Some('\''), _) => break,
            (Some('\\'), Some(escape)) => {
                input.next();
                match escape {
                    'x' | '0'..='7' => {
                        let first = escape.to_digit(8);
                        bytes.push(number(input, if first.is_some() { 8 } else { 16 }, first.unwrap_or(0), 2) as u8);
                        continue;
                    }
                    'u' | 'U' => {
                        let code = number(input, 16, 0, if escape == 'u' { 4 } else { 8 });
                        char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
                    }
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    '\\' | '\'' | '"' | '?' => escape,
                    _ => {
                        bytes.push(b'\\');
                        escape
                    }
                }
            }
            (Some(c), _) => c,
        };
        bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
    }
    // Firefox writes the characters up to U+00FF as single bytes.
    let text = String::from_utf8(bytes).unwrap_or_else(|error| {
        let chunks = error.as_bytes().utf8_chunks();
        chunks.flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|&byte| byte.into()))).collect()
    });
    word.push_str(&literal(&text));
    Ok(())
}

/// cmd removes its `^` escapes first, and the program then splits the line at the quotes that are left.
fn cmd(script: &str) -> Result<Vec<Vec<String>>, BadInput> {
    let (mut input, mut words) = (script.chars().peekable(), Words::default());
    let (mut line, mut is_quoted) = (String::new(), false);
    while let Some(c) = input.next() {
        match c {
            '^' if !is_quoted => {
                input.next_if_eq(&'\n');
                line.extend(input.next());
            }
            '\n' | '&' | '|' if !is_quoted || c == '\n' => {
                split_windows_line(&std::mem::take(&mut line), &mut words)?;
                is_quoted = false;
            }
            _ => {
                is_quoted ^= c == '"';
                line.push(c);
            }
        }
    }
    split_windows_line(&line, &mut words).map(|()| words.commands)
}

fn split_windows_line(line: &str, words: &mut Words) -> Result<(), BadInput> {
    let (mut input, mut is_quoted) = (line.chars().peekable(), false);
    while let Some(c) = input.next() {
        match c {
            // Browsers double every backslash, and not only those before a quote.
            '\\' => words.word().push(input.next_if(|&c| c == '"' || c == '\\').unwrap_or('\\')),
            '"' if is_quoted && input.next_if_eq(&'"').is_some() => words.word().push('"'),
            '"' => {
                is_quoted = !is_quoted;
                words.word();
            }
            _ if c.is_whitespace() && !is_quoted => words.end_word(),
            _ => words.word().push(c),
        }
    }
    words.end_command();
    if is_quoted { refuse!("{UNCLOSED}") } else { Ok(()) }
}
