//! Reads what a stack's databases spend on each SQL statement during one trial, from their own statistics.

mod client;
mod database;
mod normalize;

use std::collections::BTreeMap;

use corewise_model::doubts::Doubt;
use corewise_model::queries::StatementTotals;

pub(crate) use self::client::ClientCommand;
use self::client::Session;
pub(crate) use self::database::Database;

/// This bounds the size of a stored trial.
const MAX_STATEMENTS: usize = 100;

/// Collects the statement statistics of a stack's databases. Dropping it restores the settings that it changed.
#[derive(Default)]
pub struct StatementRecorder {
    readers: Vec<StatisticsReader>,
    doubts: Vec<Doubt>,
}

/// One process or container of a tier, with the client that connects to it if it is a database.
pub(crate) struct TierClient<'a> {
    pub tier: &'a str,
    pub pids: Vec<i32>,
    pub client: Option<ClientCommand>,
}

impl StatementRecorder {
    pub(crate) fn attach<'a>(servers: impl Iterator<Item = TierClient<'a>>) -> Self {
        let mut recorder = Self::default();
        for TierClient { tier, pids, client } in servers {
            if let Some(client) = client {
                match StatisticsReader::attach(tier, client.clone()) {
                    Ok(reader) => recorder.readers.push(reader),
                    Err(reason) => recorder.doubts.push(Doubt::queries_unavailable(tier, &reason, client.requirements)),
                }
            } else if let Some(database) = Database::running_in(&pids) {
                let Database { name, example, requirements, .. } = database;
                let reason = format!("it runs {name}, and its process has no sql_client");
                let remedy = format!("In stack.toml, give that process sql_client = {example}. {requirements}");
                recorder.doubts.push(Doubt::queries_unavailable(tier, &reason, &remedy));
            }
        }
        recorder
    }

    /// Marks the start, and then the end, of the measured interval. It does not wait for the databases.
    pub fn mark(&mut self) {
        self.readers.iter_mut().for_each(|reader| reader.session.send(reader.client.database.totals));
    }

    /// Adds the statements that ran between the two marks to `statements`.
    pub fn finish(mut self, statements: &mut Vec<StatementTotals>) -> Vec<Doubt> {
        for mut reader in self.readers {
            match reader.difference() {
                Ok(found) => statements.extend(found),
                Err(reason) => {
                    self.doubts.push(Doubt::queries_unavailable(&reader.tier, &reason, reader.client.requirements))
                }
            }
        }
        self.doubts
    }
}

/// One database server that is collecting statistics.
struct StatisticsReader {
    tier: String,
    client: ClientCommand,
    /// It stays open through the trial, since a client starts too slowly to mark a moment.
    session: Session,
    /// The SQL that undoes each change to the server's settings.
    restore: Vec<String>,
}

impl StatisticsReader {
    fn attach(tier: &str, client: ClientCommand) -> Result<Self, String> {
        let (database, session) = (client.database, client.connect()?);
        let mut reader = Self { tier: tier.to_owned(), client, session, restore: Vec::new() };
        if let Some(reason) = reader.session.ask(database.unmet_requirement)?.concat().pop() {
            return Err(reason);
        }
        for row in reader.session.ask(database.switches)? {
            let [enable, restore] = &row[..] else { continue };
            reader.session.ask(enable)?;
            reader.restore.push(restore.clone());
        }
        // The first reading is slower than later ones, and shows a missing privilege before the load begins.
        reader.session.ask(database.totals)?;
        Ok(reader)
    }

    fn difference(&mut self) -> Result<Vec<StatementTotals>, String> {
        let (before, after) = (self.session.receive()?, self.session.receive()?);
        let mut found = difference(&self.tier, &before, &after);
        found.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        found.truncate(MAX_STATEMENTS);
        Ok(found)
    }
}

impl Drop for StatisticsReader {
    fn drop(&mut self) {
        // An error ends a session, so this takes a new one. If that fails too, the server has stopped.
        if !self.restore.is_empty() {
            let _ = self.client.connect().and_then(|mut session| session.ask(&self.restore.join("\n")));
        }
    }
}

/// One row of [`Database::totals`]: the entry's key, and its calls, seconds and text.
fn entry(row: &[String]) -> Option<(&str, (u64, f64, &str))> {
    let [key, calls, seconds, text] = row else { return None };
    Some((key, (calls.parse().ok()?, seconds.parse().ok().filter(|it: &f64| it.is_finite())?, text)))
}

/// What each statement gained between two readings. Entries that differ only in their values are added up.
fn difference(tier: &str, before: &[Vec<String>], after: &[Vec<String>]) -> Vec<StatementTotals> {
    let before: BTreeMap<_, _> = before.iter().filter_map(|row| entry(row)).collect();
    let mut gained = BTreeMap::<String, (u64, f64)>::new();
    for (key, (calls, seconds, text)) in after.iter().filter_map(|row| entry(row)) {
        // An entry with fewer calls than before was evicted or reset, and has started again from zero.
        let (old_calls, old_seconds, _) = before.get(key).copied().filter(|old| old.0 <= calls).unwrap_or_default();
        if calls > old_calls {
            let sum = gained.entry(normalize::normalize(&from_hex(text))).or_default();
            *sum = (sum.0.saturating_add(calls - old_calls), sum.1 + (seconds - old_seconds).max(0.0));
        }
    }
    let totals = |(statement, (calls, seconds))| StatementTotals { tier: tier.to_owned(), statement, calls, seconds };
    gained.into_iter().map(totals).collect()
}

fn from_hex(hex: &str) -> String {
    let bytes = (0..hex.len()).step_by(2).map_while(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_calls_between_two_readings_count() {
        let row = |key: &str, calls: u64, seconds: f64, text: &str| {
            vec![
                key.to_owned(),
                calls.to_string(),
                seconds.to_string(),
                text.bytes().map(|it| format!("{it:02x}")).collect(),
            ]
        };
        let before = [row("a", 10, 1.0, "SELECT $1"), row("idle", 5, 9.0, "VACUUM"), row("reset", 90, 9.0, "COMMIT")];
        let after = [
            row("a", 14, 1.5, "SELECT $1"),
            row("new", 2, 0.25, "SELECT /* again */ 7"),
            row("idle", 5, 9.0, "VACUUM"),
            row("reset", 3, 0.5, "COMMIT"),
        ];
        let found = difference("db", &before, &after);
        let found: Vec<_> = found.iter().map(|it| (it.statement.as_str(), it.calls, it.seconds)).collect();
        assert_eq!(found, [("COMMIT", 3, 0.5), ("SELECT ?", 6, 0.75)]);
    }
}
