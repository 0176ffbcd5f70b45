//! The SQL statements that `explain` found.

use corewise_model::queries::QueryCost;
use corewise_model::text::{keep_end, keep_start};
use corewise_model::units::significant;
use corewise_model::verdict::Verdict;

use crate::format::milliseconds;
use crate::summary::Summary;

/// The JSON lists more statements, and their whole text.
const MAX_QUERIES: usize = 4;
const MAX_STATEMENT_LENGTH: usize = 200;
/// A longer list of selected columns is left out, since the table and the conditions say more.
const MAX_COLUMNS_LENGTH: usize = 50;

/// The costliest statements, and the costliest N+1 query if it is not among them. None if there are no statements.
pub fn summary(queries: &[QueryCost]) -> Option<Summary> {
    let first = queries.first()?;
    let repeated = queries.iter().position(|query| query.n_plus_one);
    let has_several_tiers = queries.iter().any(|query| query.tier != first.tier);
    let facts = |(rank, query): (usize, &QueryCost)| {
        let share = query.share.map(|share| format!(" ({share} of a request's time)")).unwrap_or_default();
        let tier = if has_several_tiers { format!(", in the {} tier", query.tier) } else { String::new() };
        let (calls, time) = (significant(query.calls_per_request, 2), milliseconds(query.ms_per_request));
        let (noun, mark) = (if calls == "1" { "call" } else { "calls" }, if query.n_plus_one { ": N+1" } else { "" });
        [
            (format!("Query {}", rank + 1), format!("{time}{share} in {calls} {noun}{tier}{mark}")),
            (String::new(), shortened(&query.statement)),
        ]
    };
    let shown = queries.iter().enumerate().filter(|(rank, _)| *rank < MAX_QUERIES || Some(*rank) == repeated);
    let mut explanation =
        vec!["Time in the database and calls are for each request, as means over all classes.".to_owned()];
    let mut summary = match repeated.and_then(|rank| Some((rank + 1, queries.get(rank)?))) {
        Some((number, query)) => {
            let calls = significant(query.calls_per_request, 2);
            explanation.insert(
                0,
                format!(
                    "Query {number} runs {calls} times for each request. Each call also costs the application a round \
                     trip, so fetch its rows together, with a join or a prefetch."
                ),
            );
            Summary::new(Verdict::Fail, format!("The {} tier gets a likely N+1 query", query.tier))
        }
        None if has_several_tiers => Summary::new(Verdict::Pass, "The costliest queries"),
        None => Summary::new(Verdict::Pass, format!("The costliest queries of the {} tier", first.tier)),
    };
    (summary.explanation, summary.facts) = (explanation, shown.flat_map(facts).collect());
    Some(summary)
}

fn shortened(statement: &str) -> String {
    let statement = match statement.strip_prefix("SELECT ").and_then(|rest| rest.split_once(" FROM ")) {
        // Inside brackets, that FROM belongs to a subquery or a function.
        Some((columns, rest))
            if columns.len() > MAX_COLUMNS_LENGTH && columns.matches('(').count() == columns.matches(')').count() =>
        {
            format!("SELECT … FROM {rest}")
        }
        _ => statement.to_owned(),
    };
    if statement.chars().count() <= MAX_STATEMENT_LENGTH {
        return statement;
    }
    // Statements on the same tables differ in their conditions, at the end. The mark between the halves takes three characters.
    let half = MAX_STATEMENT_LENGTH / 2 - 1;
    let (start, end) = (keep_start(&statement, half), keep_end(&statement, half));
    let start = start.rsplit_once(' ').map_or(start.trim_end_matches('…'), |(words, _)| words);
    format!("{start} … {}", end.split_once(' ').map_or(end.trim_start_matches('…'), |(_, words)| words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_statement_keeps_its_table_and_its_conditions() {
        let shown = shortened(&format!("SELECT id FROM entrées{} WHERE id = ?", " JOIN é ON a = b".repeat(20)));
        assert!(shown.starts_with("SELECT id FROM entrées JOIN") && shown.ends_with(" WHERE id = ?"), "{shown}");
        assert!(shown.chars().count() <= MAX_STATEMENT_LENGTH && shown.contains(" … "), "{shown}");
        assert!(shortened(&"é".repeat(MAX_STATEMENT_LENGTH + 1)).chars().count() <= MAX_STATEMENT_LENGTH);
        assert!(
            shown
                .split(' ')
                .all(|word| "SELECT id FROM entrées JOIN é ON a = b … WHERE ?".split(' ').any(|it| it == word))
        );
    }
}
