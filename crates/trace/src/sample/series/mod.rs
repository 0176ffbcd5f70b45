//! Reads a series of request counts: a table with a time and a count in each row.

mod columns;
mod heading;
mod numbers;
mod table;
mod times;

use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use jiff::Timestamp;

use self::columns::Columns;
use self::numbers::DecimalMark;
use self::table::{SeriesRow, SeriesTable};
use self::times::{DataRow, seconds_in_either_order};
use super::timeline::{MAX_STEPS, Timeline};
use crate::input::Input;
use crate::log;

const MAX_BYTES: usize = 64 << 20;
/// How many bytes at the start of a file are inspected for the delimiter.
const DETECTION_BYTES: usize = 16 << 10;

/// None if the file does not look like a series.
pub fn read_series(path: &Path) -> Result<Option<Timeline>, BadInput> {
    // A pipe could not be read again if it turned out to be a recording.
    if !path.is_file() {
        return Ok(None);
    }
    let mut input = Input::open(path)?.into_text();
    if log::detect(&mut input) {
        return Ok(None);
    }
    let start = input.peek(DETECTION_BYTES)?;
    let start = String::from_utf8_lossy(&start[..start.len().min(DETECTION_BYTES)]).into_owned();
    let (delimiter, is_series) = columns::delimiter(&start);
    // For a CSV file, an error about its table helps more than one saying that it is not a log.
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if !is_series && ![".csv", ".tsv", ".csv.gz", ".csv.zst"].iter().any(|ending| name.ends_with(ending)) {
        return Ok(None);
    }
    let too_large = input.peek(MAX_BYTES + 1)?.len() > MAX_BYTES;
    let timeline = match (too_large, input.is_truncated) {
        (true, _) => refuse!("a series may be 64 MiB at most"),
        (_, true) => refuse!("it is truncated"),
        _ => timeline(SeriesTable { text: &String::from_utf8_lossy(input.buffered()), delimiter }),
    };
    timeline.map(Some).map_err(|cause| input.refusal(cause))
}

/// The data rows: those after any title and heading, and before any total.
fn data_rows(table: SeriesTable, columns: &Columns) -> Result<Vec<DataRow>, BadInput> {
    let (mut points, mut untimed) = (Vec::new(), None::<SeriesRow>);
    for row in table.rows().filter(|row| row.line > columns.heading_line && row.cells != columns.heading) {
        let (time, count) = columns.cells(&row).map_err(|cause| cause.within(format!("line {}", row.line)))?;
        if !time.contains(|character: char| character.is_ascii_digit()) {
            untimed.get_or_insert(row);
        } else if let Some(row) = untimed {
            return refuse!("line {}: it has no time", row.line);
        } else if points.len() as u64 == MAX_STEPS {
            return refuse!("it has over {MAX_STEPS} rows, which is the limit");
        } else {
            points.push(DataRow { line: row.line, time, count });
        }
    }
    Ok(points)
}

fn timeline(table: SeriesTable) -> Result<Timeline, BadInput> {
    let columns = Columns::of(table)?;
    let points = data_rows(table, &columns)?;
    let mark = DecimalMark::of(points.iter().map(|point| &point.count[..]), table.delimiter);
    let number = |point: &DataRow| {
        let number = numbers::parse(&point.count, mark, columns.rate_seconds.is_some());
        number.map_err(|cause| cause.within(format!("line {}", point.line)))
    };
    let rows = seconds_in_either_order(&points)?.into_iter().zip(&points);
    let mut rows: Vec<_> =
        rows.map(|(second, point)| Ok((second, point.line, number(point)?))).collect::<Result<_, BadInput>>()?;
    rows.sort_by_key(|&(second, line, _)| (second, line));
    let mut gaps: Vec<_> = rows.windows(2).map(|pair| (pair[1].0.abs_diff(pair[0].0), pair[1].1)).collect();
    gaps.sort_unstable();
    let (Some(&(first, ..)), Some(&(last, ..)), Some(&(step, line))) = (rows.first(), rows.last(), gaps.first()) else {
        return refuse!("a series needs at least two lines with a time and a count");
    };
    if step == 0 {
        return refuse!(
            "line {line}: its time occurs twice; if the clocks went back then, give the times with their offsets"
        );
    } else if let Some((_, line)) = gaps.iter().find(|(gap, _)| gap % step != 0) {
        return refuse!("line {line}: the times are not in equal steps of {step} s");
    } else if last.abs_diff(first) / step >= MAX_STEPS {
        return refuse!("from its first time to its last are over {MAX_STEPS} steps of {step} s, which is the limit");
    }
    let values: Vec<_> = rows.iter().map(|&(.., number)| number).collect();
    if columns.rate_seconds.is_none() && heading::is_counter(&columns.count_heading, &values) {
        return refuse!(
            "its counts keep rising, like those of a cumulative counter; export the counter's rate(), or if they do \
             count each step, give the column the heading requests per step"
        );
    }
    // A step with no line had no request.
    let mut counts = vec![0.0; (last.abs_diff(first) / step + 1) as usize];
    let per_step = columns.rate_seconds.map_or(1.0, |seconds| step as f64 / seconds);
    rows.iter().for_each(|&(second, _, number)| counts[(second.abs_diff(first) / step) as usize] = number * per_step);
    if counts.iter().sum::<f64>() < 1.0 {
        return refuse!("it counts no request");
    }
    let start = Timestamp::from_second(first).unwrap_or_default();
    Ok(Timeline { start, step_seconds: step, counts, types: Vec::new() })
}
