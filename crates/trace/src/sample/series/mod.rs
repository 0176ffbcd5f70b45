//! Reads a series of request counts: a table with a time and a count in each row.

mod columns;
mod heading;
mod numbers;
mod table;

use std::path::Path;

use corewise_model::refuse;
use corewise_model::text::BadInput;
use jiff::Timestamp;

use self::columns::Columns;
use self::numbers::DecimalMark;
use self::table::{Row, Table};
use super::timeline::{MOST_STEPS, Timeline};
use crate::calendar::{self, DateOrder};
use crate::input::Input;
use crate::{log, time};

const MOST_BYTES: usize = 64 << 20;
/// So much of a file's start tells its delimiter and its columns.
const TELLING_BYTES: usize = 16 << 10;
const DAY_SECONDS: i64 = 86_400;

/// None if the file does not look like a series.
pub fn read_series(path: &Path) -> Result<Option<Timeline>, BadInput> {
    // A pipe cannot be read a second time, should it be a recording.
    if !path.is_file() {
        return Ok(None);
    }
    let mut input = Input::open(path)?.into_text();
    if log::starts_like_one(&mut input) {
        return Ok(None);
    }
    let start = input.peek(TELLING_BYTES)?;
    let start = String::from_utf8_lossy(&start[..start.len().min(TELLING_BYTES)]).into_owned();
    let (delimiter, is_series) = columns::delimiter(&start);
    // A table that is no series is better told why than that it is no log.
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if !is_series && ![".csv", ".tsv", ".csv.gz", ".csv.zst"].iter().any(|ending| name.ends_with(ending)) {
        return Ok(None);
    }
    let too_large = input.peek(MOST_BYTES + 1)?.len() > MOST_BYTES;
    let timeline = match (too_large, input.cut) {
        (true, _) => refuse!("a series may be 64 MiB at most"),
        (_, true) => refuse!("it is truncated"),
        _ => timeline(Table { text: &String::from_utf8_lossy(input.held()), delimiter }),
    };
    timeline.map(Some).map_err(|cause| input.refusal(cause))
}

/// When a row's step begins.
#[derive(Clone, Copy)]
enum When {
    /// In seconds since 1970.
    Dated(i64),
    /// In seconds since midnight.
    OfDay(i64),
}

fn when(text: &str, order: DateOrder) -> Option<When> {
    if let Some((time, _)) = time::since_1970(text.as_bytes()) {
        return Some(When::Dated(time.as_second()));
    }
    let written = calendar::parse(text, order)?;
    match written.date {
        Some(_) => Some(When::Dated(written.timestamp()?.as_second())),
        None => Some(When::OfDay(written.time.duration_since(jiff::civil::Time::MIN).as_secs())),
    }
}

struct Point {
    line: usize,
    time: String,
    count: String,
}

/// The rows that hold figures: those after any title and heading, and before any total.
fn points(table: Table, columns: &Columns) -> Result<Vec<Point>, BadInput> {
    let (mut points, mut untimed) = (Vec::new(), None::<Row>);
    for row in table.rows().filter(|row| row.line > columns.heading_line && row.cells != columns.heading) {
        let (time, count) = columns.cells(&row).map_err(|cause| cause.within(format!("line {}", row.line)))?;
        if !time.contains(|character: char| character.is_ascii_digit()) {
            untimed.get_or_insert(row);
        } else if let Some(row) = untimed {
            return refuse!("line {}: it has no time", row.line);
        } else if points.len() as u64 == MOST_STEPS {
            return refuse!("it has over {MOST_STEPS} rows, which is the limit");
        } else {
            points.push(Point { line: row.line, time, count });
        }
    }
    Ok(points)
}

/// The second of each point. Times of day alone begin on the first day of 1970, and go on past midnight.
fn seconds(points: &[Point], order: DateOrder) -> Result<Vec<i64>, (usize, BadInput)> {
    let (mut seconds, mut is_dated) = (Vec::<i64>::new(), None);
    for Point { line, time, .. } in points {
        let is_like_the_first = |when: &When| {
            let has_date = matches!(when, When::Dated(_));
            *is_dated.get_or_insert(has_date) == has_date
        };
        seconds.push(match (when(time, order).filter(is_like_the_first), seconds.last()) {
            (Some(When::Dated(second)), _) | (Some(When::OfDay(second)), None) => second,
            (Some(When::OfDay(second)), Some(last)) => {
                let same_day = last - last % DAY_SECONDS + second;
                same_day + if last - same_day > DAY_SECONDS / 2 { DAY_SECONDS } else { 0 }
            }
            (None, _) => {
                let cause =
                    format!("line {line}: '{time}' is not a time such as 2026-03-01 14:00, or seconds since 1970");
                return Err((*line, BadInput(cause)));
            }
        });
    }
    Ok(seconds)
}

/// The order of day and month is the one in which every date exists. If both do, a series of minutes or hours that
/// passes midnight tells it: in the other order a month would pass in that step.
fn seconds_in_either_order(points: &[Point]) -> Result<Vec<i64>, BadInput> {
    let (one, other) = match [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| seconds(points, order)) {
        [Ok(one), Ok(other)] => (one, other),
        [Ok(only), Err(_)] | [Err(_), Ok(only)] => return Ok(only),
        [Err(one), Err(other)] => return Err(if one.0 >= other.0 { one.1 } else { other.1 }),
    };
    let Some(index) = one.iter().zip(&other).position(|(one, other)| one != other) else { return Ok(one) };
    let longest_step = |seconds: &[i64]| seconds.windows(2).map(|pair| (pair[1] - pair[0]).abs()).max().unwrap_or(0);
    match [&one, &other].map(|seconds| longest_step(seconds) < DAY_SECONDS) {
        [true, false] => Ok(one),
        [false, true] => Ok(other),
        _ => {
            let Point { line, time, .. } = &points[index];
            refuse!(
                "line {line}: the date in '{time}' is ambiguous, as the day or the month may come first; write dates \
                 as 2026-03-01"
            )
        }
    }
}

fn timeline(table: Table) -> Result<Timeline, BadInput> {
    let columns = Columns::of(table)?;
    let points = points(table, &columns)?;
    let mark = DecimalMark::of(points.iter().map(|point| &point.count[..]), table.delimiter);
    let number = |point: &Point| {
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
            "line {line}: its time stands twice; if the clocks went back then, give the times with their offsets"
        );
    } else if let Some((_, line)) = gaps.iter().find(|(gap, _)| gap % step != 0) {
        return refuse!("line {line}: the times are not in equal steps of {step} s");
    } else if last.abs_diff(first) / step >= MOST_STEPS {
        return refuse!("from its first time to its last are over {MOST_STEPS} steps of {step} s, which is the limit");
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
    Ok(Timeline {
        start: Timestamp::from_second(first).unwrap_or_default(),
        step_seconds: step,
        counts,
        types: Vec::new(),
    })
}
