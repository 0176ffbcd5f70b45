//! What a column's heading says about its values: the unit of a rate, a time zone, or that it is a counter.

use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_model::units::Span;

/// Common abbreviations of zones other than UTC, and the regions that begin the names of the tz database.
const ZONES: &str = "cet cest mez mesz eet eest west bst msk ist sast jst kst sgt hkt aest aedt acst awst nzst nzdt brt \
                     et pt est edt cst cdt mst mdt pst pdt akst hst africa america asia australia europe pacific";
/// A column that rises this often and hardly ever falls is taken for a counter, whatever its heading.
const MIN_COUNTER_RISES: usize = 20;

/// The heading's words in lower case, with `per` for a slash.
pub fn words(heading: &str) -> Vec<String> {
    let spaced = heading.to_lowercase().replace('/', " per ");
    spaced.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// For a column of rates, the seconds that they are per: 1 for `requests/s`, `rps` and PromQL's `rate(x[5m])`, 60 for
/// `hits per minute` and `increase(x[1m])`. None for counts.
pub fn rate_seconds(heading: &str) -> Result<Option<f64>, BadInput> {
    let words = words(heading);
    let mut units = words
        .iter()
        .skip_while(|word| *word != "per")
        .skip(1)
        .take(1)
        .chain(words.iter().filter(|word| word.len() == 3 && word.as_bytes()[1] == b'p'));
    let seconds = if heading.contains("rate(") || heading.contains("increase(") {
        promql_seconds(heading)
    } else {
        units.find_map(|word| match word.as_str() {
            "s" | "sec" | "second" | "rps" | "qps" | "tps" => Some(1.0),
            "min" | "minute" | "rpm" => Some(60.0),
            "h" | "hr" | "hour" => Some(3600.0),
            _ => None,
        })
    };
    if seconds.is_none() && words.iter().any(|word| matches!(word.as_str(), "rate" | "irate" | "increase")) {
        return refuse!(
            "the unit of '{heading}' is unknown; give the column the heading requests/s, requests/min or requests per step"
        );
    }
    Ok(seconds)
}

/// None if the query scales its result, or if the range of an `increase` is a variable.
fn promql_seconds(query: &str) -> Option<f64> {
    let (before, rest) = query.rsplit_once('[')?;
    let (range, after) = rest.split_once(']')?;
    if after.contains(['*', '/']) || before.split('{').next()?.contains(['*', '/']) {
        None
    } else if query.contains("rate(") {
        Some(1.0)
    } else {
        range.parse::<Span>().ok().map(|span| span.0.as_secs_f64()).filter(|&seconds| seconds > 0.0)
    }
}

/// Whether the heading names a zone other than UTC, as `time (CET)`, `UTC+1` and `Europe/Berlin` do.
pub fn names_other_zone(heading: &str) -> bool {
    let lower = heading.to_lowercase().replace(' ', "");
    let is_nonzero = |offset: &str| offset.trim_start_matches(['0', ':']).starts_with(|it: char| it.is_ascii_digit());
    ["+", "utc-", "gmt-"].iter().any(|sign| lower.split_once(sign).is_some_and(|(_, offset)| is_nonzero(offset)))
        || words(heading).iter().any(|word| ZONES.split(' ').any(|zone| zone == word))
}

/// Whether `values`, in time order, are a cumulative counter's: they rise, and fall only at a rare reset. A heading
/// such as `requests per step` says that they are not.
pub fn is_counter(heading: &str, values: &[f64]) -> bool {
    let has_word = |candidates: &[&str]| words(heading).iter().any(|word| candidates.contains(&word.as_str()));
    let rises = values.windows(2).filter(|pair| pair[1] > pair[0]).count();
    let falls = values.windows(2).filter(|pair| pair[1] < pair[0]).count();
    if heading.contains("_total") || has_word(&["counter", "cumulative"]) {
        rises > 3 * falls
    } else {
        !has_word(&["per"]) && rises >= MIN_COUNTER_RISES.max(20 * falls)
    }
}
