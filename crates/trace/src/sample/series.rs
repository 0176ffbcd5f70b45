//! Reads a series of request counts: CSV with a time and a count on each line.

use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::timeline::{MOST_STEPS, Timeline};
use crate::input::Input;
use crate::log;

const MOST_BYTES: usize = 64 << 20;
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

/// None if the file does not look like a series.
pub fn read_series(path: &Path) -> Result<Option<Timeline>, BadInput> {
    // A pipe cannot be read a second time, should it be a recording.
    if !path.is_file() {
        return Ok(None);
    }
    let mut input = Input::open(path)?;
    let opening = input.peek(4096)?;
    let is_series = |&delimiter: &u8| rows(opening, delimiter).take(2).any(|(_, row)| row.is_ok());
    let delimiter = DELIMITERS.into_iter().find(is_series);
    // A table that is no series is better told why than that it is no log.
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let named_so = [".csv", ".csv.gz", ".csv.zst"].iter().any(|ending| name.ends_with(ending));
    let commonest = DELIMITERS.into_iter().max_by_key(|&delimiter| memchr::memchr_iter(delimiter, opening).count());
    let Some(delimiter) = delimiter.or_else(|| commonest.filter(|_| named_so && !log::starts_like_one(&mut input)))
    else {
        return Ok(None);
    };
    let too_large = input.peek(MOST_BYTES + 1)?.len() > MOST_BYTES;
    let timeline = match (too_large, input.cut) {
        (true, _) => refuse!("a series may be 64 MiB at most"),
        (_, true) => refuse!("it is truncated"),
        _ => timeline(input.held(), delimiter),
    };
    timeline.map(Some).map_err(|cause| input.refusal(cause))
}

/// Each line that is not blank, with its number.
fn rows(text: &[u8], delimiter: u8) -> impl Iterator<Item = (u64, Result<(i64, f64), BadInput>)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text);
    let filled = reader.into_byte_records().flatten().filter(|record| record.iter().any(|cell| !cell.is_empty()));
    filled.map(|record| {
        let cells: Vec<_> = record.iter().filter(|cell| !cell.is_empty()).map(String::from_utf8_lossy).collect();
        let row = match &cells[..] {
            [time, count] => second(time).and_then(|second| Ok((second, number(count)?))),
            _ => refuse!("it needs two cells, a time and a count"),
        };
        (record.position().map_or(0, csv::Position::line), row)
    })
}

/// A time without an offset is taken as UTC.
fn second(text: &str) -> Result<i64, BadInput> {
    let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let epoch = || Timestamp::from_second(text.parse().ok().filter(|&second: &i64| second >= 100_000_000)?).ok();
    match text.parse::<Timestamp>().ok().or_else(epoch).or_else(civil) {
        Some(time) => Ok(time.as_second()),
        None => refuse!("'{text}' is not a time such as 2026-03-01 14:00, or seconds since 1970"),
    }
}

fn number(text: &str) -> Result<f64, BadInput> {
    // 1.234 is a thousand and more in much of the world, so only a fraction of zeros is let pass.
    match text.strip_suffix(".0").or(text.strip_suffix(".00")).unwrap_or(text).parse::<u32>() {
        Ok(count) => Ok(count.into()),
        Err(_) => refuse!("'{text}' is not a count: a whole number with no separator"),
    }
}

fn timeline(text: &[u8], delimiter: u8) -> Result<Timeline, BadInput> {
    let heading = |&(index, (_, ref row)): &(usize, (u64, Result<_, _>))| index == 0 && row.is_err();
    let placed = |(_, (line, row)): (usize, (u64, Result<_, BadInput>))| {
        row.map(|row| (row, line)).map_err(|cause| cause.within(format!("line {line}")))
    };
    let mut rows: Vec<((i64, f64), u64)> =
        rows(text, delimiter).enumerate().skip_while(heading).map(placed).collect::<Result<_, _>>()?;
    rows.sort_by_key(|&((second, _), line)| (second, line));
    let mut gaps: Vec<_> = rows.windows(2).map(|pair| (pair[1].0.0.abs_diff(pair[0].0.0), pair[1].1)).collect();
    gaps.sort_unstable();
    let (Some(&((first, _), _)), Some(&((last, _), _)), Some(&(step, line))) =
        (rows.first(), rows.last(), gaps.first())
    else {
        return refuse!("a series needs at least two lines with a time and a count");
    };
    if step == 0 {
        return refuse!(
            "line {line}: its time stands twice; if the clocks went back then, give the times with their offsets"
        );
    } else if let Some((_, line)) = gaps.iter().find(|(gap, _)| gap % step != 0) {
        return refuse!("line {line}: the times are not in equal steps of {step} s");
    } else if last.abs_diff(first) / step >= MOST_STEPS {
        return refuse!("from its first time to its last are over {MOST_STEPS} steps of {step} s, which is the limit");
    }
    // A step with no line had no request.
    let mut counts = vec![0.0; (last.abs_diff(first) / step + 1) as usize];
    rows.iter().for_each(|&((second, count), _)| counts[(second.abs_diff(first) / step) as usize] = count);
    if counts.iter().all(|&count| count == 0.0) {
        return refuse!("it counts no request");
    }
    Ok(Timeline {
        start: Timestamp::from_second(first).unwrap_or_default(),
        step_seconds: step,
        counts,
        types: Vec::new(),
    })
}
