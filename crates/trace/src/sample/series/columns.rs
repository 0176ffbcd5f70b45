//! Finds a series' delimiter, its heading, and the columns that hold its times and counts.

use corewise_model::refuse;
use corewise_model::text::BadInput;

use super::heading::{names_other_zone, rate_seconds, words};
use super::numbers::is_number;
use super::table::{SPACES, SeriesRow, SeriesTable};
use super::times::{RowTime, row_time};
use crate::calendar::{self, DateOrder};
use crate::text::standard_method;

/// On a tie the later delimiter wins, since a comma can also be part of a number or a date.
const DELIMITERS: [char; 5] = [SPACES, ',', '|', ';', '\t'];
const DETECTION_ROWS: usize = 200;

/// Words in the heading of a column of request counts, the more specific ones first.
const COUNT_WORDS: [&[&str]; 2] = [
    &["requests", "request", "requestcount", "reqs", "req", "hits", "rps", "qps", "rpm"],
    &["count", "total", "sum", "n", "value", "views", "pageviews", "calls"],
];
/// Prefixes of words in the heading of a column that holds another metric.
const OTHER_METRIC_PREFIXES: [&str; 15] = [
    "err", "fail", "byte", "size", "latenc", "duration", "time", "status", "cpu", "mem", "4xx", "5xx", "p50", "p9",
    "percent",
];

fn is_time(text: &str) -> bool {
    DateOrder::BOTH.into_iter().any(|order| row_time(text, order).is_some())
}

/// The delimiter with which the most rows have a time and a number, and whether the text looks like a series.
pub fn delimiter(start: &str) -> (char, bool) {
    let declared = start.trim_start_matches('"').strip_prefix("sep=").and_then(|rest| rest.chars().next());
    let fitting_rows = |&delimiter: &char| {
        let fits = |row: &SeriesRow| {
            let mut cells = row.cells.iter();
            let time = cells.clone().position(|cell| is_time(cell));
            let has_number = cells.clone().enumerate().any(|(index, cell)| Some(index) != time && is_number(cell));
            // A log of single requests has times and numbers too.
            let is_request = cells.any(|cell| standard_method(cell.as_bytes()).is_some());
            time.is_some() && has_number && !is_request && (delimiter != SPACES || row.cells.len() <= 3)
        };
        SeriesTable { text: start, delimiter }.rows().take(DETECTION_ROWS).filter(fits).count()
    };
    let best = DELIMITERS.into_iter().max_by_key(|&it| (fitting_rows(&it), it != SPACES && start.contains(it)));
    let delimiter = declared.or(best).unwrap_or(',');
    let has_digit = |row: &SeriesRow| row.cells.iter().any(|cell| cell.contains(|it: char| it.is_ascii_digit()));
    let data_rows = SeriesTable { text: start, delimiter }.rows().take(DETECTION_ROWS).filter(has_digit).count();
    (delimiter, 2 * fitting_rows(&delimiter) >= data_rows.max(1))
}

pub struct Columns {
    /// The last line before the data; 0 if there is none.
    pub heading_line: usize,
    pub heading: Vec<String>,
    pub count_heading: String,
    /// For a column of rates, the seconds that they are per.
    pub rate_seconds: Option<f64>,
    time: usize,
    /// The column of the time of day, if it is separate from the date.
    clock: Option<usize>,
    count: usize,
    /// How many cells a row has.
    width: usize,
}

impl Columns {
    pub fn of(table: SeriesTable) -> Result<Self, BadInput> {
        let rows: Vec<_> = table.rows().take(DETECTION_ROWS).collect();
        let all = 0..rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let rows_with = |rows: &[SeriesRow], index: usize, predicate: fn(&str) -> bool| {
            rows.iter().filter(|row| predicate(row.cell(index))).count()
        };
        let is_clock: fn(&str) -> bool = |cell| matches!(row_time(cell, DateOrder::DayFirst), Some(RowTime::OfDay(_)));
        // A large count looks like seconds since 1970, so a written date is preferred, and then the first column.
        let rank = |&index: &usize| {
            let is_written: fn(&str) -> bool = |cell| is_time(cell) && !is_number(cell);
            let (times, clocks) = (rows_with(&rows, index, is_time), rows_with(&rows, index, is_clock));
            let written_dates = rows_with(&rows, index, is_written).saturating_sub(clocks);
            (2 * times >= rows.len(), 2 * written_dates >= rows.len(), times)
        };
        let time = all.clone().rev().max_by_key(rank).unwrap_or(0);
        // A data row whose time cannot be parsed is an error, not a heading.
        let is_data_row = |row: &SeriesRow| {
            let has_number = row.cells.iter().enumerate().any(|(index, cell)| index != time && is_number(cell));
            let cell = row.cell(time);
            (is_time(cell) && (time == 0 || has_number))
                || (has_number && cell.starts_with(|it: char| it.is_ascii_digit()))
        };
        let is_titled = |pair: &[SeriesRow]| pair[0].cells.len() == 1 && !is_data_row(&pair[1]);
        let titles = rows.windows(2).take_while(|pair| is_titled(pair)).count();
        let Some(first) = rows.iter().skip(titles).position(is_data_row).map(|first| first + titles) else {
            return refuse!("a series needs at least two lines with a time, such as 2026-03-01 14:00, and a count");
        };
        let (above, rows) = rows.split_at(first);
        let heading = above.last().map(|row| row.cells.clone()).filter(|cells| cells.len() > 1).unwrap_or_default();
        let mostly = |index, predicate| index != time && 2 * rows_with(rows, index, predicate) >= rows.len();
        let is_date: fn(&str) -> bool = |cell| {
            DateOrder::BOTH
                .iter()
                .any(|&order| calendar::parse(cell, order).is_some_and(|written| !written.has_minutes))
        };
        let mut clock = all.clone().find(|&index| mostly(index, is_clock));
        let name = |index: usize| heading.get(index).map_or("", String::as_str);
        clock = clock.or_else(|| all.clone().find(|&index| index != time && name(index).eq_ignore_ascii_case("hour")));
        let clock = clock.filter(|_| is_date(rows[0].cell(time)));
        let numeric: Vec<_> = all.filter(|&index| Some(index) != clock && mostly(index, is_number)).collect();
        let count = count_column(&numeric, &heading, rows)?;
        let zoned = [Some(time), clock].into_iter().flatten().map(name).find(|heading| names_other_zone(heading));
        let first_time = format!("{} {}", rows[0].cell(time), clock.map_or("", |clock| rows[0].cell(clock)));
        let lacks_offset = |order| calendar::parse(&first_time, order).is_some_and(|time| time.offset.is_none());
        if let Some(heading) = zoned.filter(|_| DateOrder::BOTH.into_iter().any(lacks_offset)) {
            return refuse!(
                "the heading '{heading}' names a time zone, but times without an offset are read as UTC; export them \
                 in UTC or with offsets, as in 2026-03-01 14:00 +01:00"
            );
        }
        let shortest_row = rows.iter().map(|row| row.cells.len()).min().unwrap_or(0);
        let width = if heading.is_empty() { shortest_row } else { heading.len() };
        Ok(Self {
            heading_line: above.last().map_or(0, |row| row.line),
            rate_seconds: rate_seconds(name(count))?,
            count_heading: name(count).to_owned(),
            width: width.max(count + 1),
            heading,
            time,
            clock,
            count,
        })
    }

    /// The text of a row's time and of its count.
    pub fn cells(&self, row: &SeriesRow) -> Result<(String, String), BadInput> {
        let [time, count, next] = [self.time, self.count, self.count + 1].map(|index| row.cell(index));
        if row.has_open_quote {
            refuse!("a quote is not closed")
        } else if row.cells.len() > self.width && is_number(next) {
            refuse!("it has more cells than the others; if {count},{next} is one number, put it in quotes")
        } else {
            Ok((self.clock.map_or(time.to_owned(), |clock| format!("{time} {}", row.cell(clock))), count.to_owned()))
        }
    }
}

/// The only column of numbers that can be the count, or the one whose heading says so.
fn count_column(numeric: &[usize], heading: &[String], rows: &[SeriesRow]) -> Result<usize, BadInput> {
    let words_of = |index: usize| words(heading.get(index).map_or("", String::as_str));
    let is_other =
        |index| words_of(index).iter().any(|word| OTHER_METRIC_PREFIXES.iter().any(|it| word.starts_with(it)));
    let numbers_the_rows = |index: usize| {
        let first = usize::from(rows[0].cell(index) == "1");
        index == 0 && rows.iter().zip(first..).all(|(row, number)| row.cell(index) == number.to_string())
    };
    let is_count = |&index: &usize| !is_other(index) && (numeric.len() == 1 || !numbers_the_rows(index));
    let possible: Vec<_> = numeric.iter().copied().filter(is_count).collect();
    let named = |names: &[&str]| {
        let is_named = |&index: &usize| words_of(index).iter().any(|word| names.contains(&word.as_str()));
        Some(possible.iter().copied().filter(is_named).collect::<Vec<_>>()).filter(|named| !named.is_empty())
    };
    match COUNT_WORDS.into_iter().find_map(named).as_deref().unwrap_or(&possible) {
        &[only] => Ok(only),
        [] => refuse!("no column holds counts of requests; it needs one of whole numbers, with the heading requests"),
        several => {
            let name =
                |&index: &usize| heading.get(index).map_or(format!("column {}", index + 1), |it| format!("'{it}'"));
            let names = several.iter().map(name).collect::<Vec<_>>().join(" or ");
            refuse!("the count is ambiguous, as {names} could be it; give only that column the heading requests")
        }
    }
}
