//! Parsers for the values of flags: `NAME=VALUE`, lists, ranges and titles.

use corewise_model::refuse;
use corewise_model::text::BadInput;

pub const MAX_VALUES: usize = 256;

pub fn pair(text: &str) -> Result<(String, String), BadInput> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.trim().to_owned())),
        _ => refuse!("write it as NAME=VALUE"),
    }
}

pub fn title(text: &str) -> Result<String, BadInput> {
    if text.trim().is_empty() { refuse!("a title needs some text") } else { Ok(text.to_owned()) }
}

/// Reads `a,b` and `1..8`.
pub fn list(key: &str, text: &str) -> Result<Vec<String>, BadInput> {
    let mut values = Vec::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        values.extend(expand(part).map_err(|cause| cause.within(key))?);
    }
    match values.len() {
        0 => refuse!("{key} has no values; write them as {key}=A,B or {key}=1..8"),
        1..=MAX_VALUES => Ok(values),
        _ => refuse!("{key} has over {MAX_VALUES} values; list some of them, as in {key}=1,2,4,8"),
    }
}

fn expand(part: &str) -> Result<Vec<String>, BadInput> {
    let range = part.split_once("..").filter(|_| part.starts_with(|c: char| c.is_ascii_digit()));
    match range.map(|(first, last)| (first.trim().parse::<u64>(), last.trim().parse::<u64>())) {
        Some((Ok(first), Ok(last))) if first <= last => {
            Ok((first..=last).take(MAX_VALUES + 1).map(|number| number.to_string()).collect())
        }
        Some(_) => refuse!("'{part}' is not a range of whole numbers from low to high, such as 1..8"),
        None if part.len() == 3 && part.starts_with('0') && part.bytes().all(|byte| byte.is_ascii_digit()) => {
            refuse!("a comma separates values, so write the number that ends in ',{part}' without one")
        }
        None => Ok(vec![part.to_owned()]),
    }
}
