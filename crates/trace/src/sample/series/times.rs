//! Parses the times of a series' rows.

use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::calendar::{self, DateOrder};
use crate::time;

const DAY_SECONDS: i64 = 86_400;

/// The text of a row's time and count, with its line number.
pub struct DataRow {
    pub line: usize,
    pub time: String,
    pub count: String,
}

/// The start of a row's step.
#[derive(Clone, Copy)]
pub enum RowTime {
    /// In seconds since 1970.
    Dated(i64),
    /// In seconds since midnight.
    OfDay(i64),
}

pub fn row_time(text: &str, order: DateOrder) -> Option<RowTime> {
    if let Some((time, _)) = time::unix_time(text.as_bytes()) {
        return Some(RowTime::Dated(time.as_second()));
    }
    let written = calendar::parse(text, order)?;
    match written.date {
        Some(_) => Some(RowTime::Dated(written.timestamp()?.as_second())),
        None => Some(RowTime::OfDay(written.time.duration_since(jiff::civil::Time::MIN).as_secs())),
    }
}

/// The Unix time of each row. Times without a date start on 1 January 1970, and continue past midnight.
fn seconds(rows: &[DataRow], order: DateOrder) -> Result<Vec<i64>, (usize, BadInput)> {
    let (mut seconds, mut is_dated) = (Vec::<i64>::new(), None);
    for DataRow { line, time, .. } in rows {
        let is_like_the_first = |parsed: &RowTime| {
            let has_date = matches!(parsed, RowTime::Dated(_));
            *is_dated.get_or_insert(has_date) == has_date
        };
        seconds.push(match (row_time(time, order).filter(is_like_the_first), seconds.last()) {
            (Some(RowTime::Dated(second)), _) | (Some(RowTime::OfDay(second)), None) => second,
            (Some(RowTime::OfDay(second)), Some(last)) => {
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

/// The Unix time of each row, in whichever order of day and month makes every date valid. If both do, a step across
/// midnight decides, since in the wrong order it would last a month.
pub fn seconds_in_either_order(rows: &[DataRow]) -> Result<Vec<i64>, BadInput> {
    let (one, other) = match DateOrder::BOTH.map(|order| seconds(rows, order)) {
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
            let DataRow { line, time, .. } = &rows[index];
            refuse!(
                "line {line}: the date in '{time}' is ambiguous, as the day or the month may come first; write dates \
                 as 2026-03-01"
            )
        }
    }
}
