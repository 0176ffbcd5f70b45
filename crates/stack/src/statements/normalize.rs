//! Removes the values and comments from an SQL statement.
//!
//! A database replaces most values itself, but PostgreSQL keeps comments, and the whole text of a utility statement or
//! of one whose entry it evicted while it ran.

/// In other statements a bare word can be a value, as in `SET application_name = alice`, so only their verb is kept.
const KEPT_WHOLE: [&str; 11] =
    ["SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "WITH", "VALUES", "CALL", "PREPARE", "("];
const OMITTED: &str = "...";
const MAX_LENGTH: usize = 2000;

/// The statement on one line, with `?` for each value, `...` for a list of them, and no needless quotes around names.
pub fn normalize(statement: &str) -> String {
    let (mut rest, mut tokens) = (statement, Vec::new());
    while !rest.is_empty() {
        // What follows a token whose end is uncertain may be inside it.
        let (token, after) = next_token(rest).unwrap_or((OMITTED, ""));
        tokens.push(token);
        rest = after;
    }
    let mut words = tokens.iter().filter(|token| !matches!(**token, " " | ";"));
    let verb = words.next().copied().unwrap_or(OMITTED);
    if !KEPT_WHOLE.iter().any(|kept| kept.eq_ignore_ascii_case(verb)) {
        return words.next().map_or(verb.to_owned(), |_| format!("{verb} {OMITTED}"));
    }
    let mut text = Vec::from_iter(tokens.concat().split_whitespace()).join(" ");
    for (from, to) in [(" . ", "."), (" ,", ","), ("( ", "("), (" )", ")"), (",?", ", ?")] {
        text = text.replace(from, to);
    }
    // Lists of any length become one statement.
    for (from, to) in [("?, ?", OMITTED), ("..., ?", OMITTED), ("..., ...", OMITTED), ("(...), (...)", "(...)")] {
        while text.contains(from) {
            text = text.replace(from, to);
        }
    }
    match text.char_indices().nth(MAX_LENGTH) {
        Some((end, _)) => format!("{} {OMITTED}", &text[..end]),
        None => text,
    }
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || !letter.is_ascii()
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|letter| !belongs(letter)).unwrap_or(text.len()))
}

/// What to write for the token that `text` starts with, and the text after it. None if its end is missing or uncertain.
fn next_token(text: &str) -> Option<(&str, &str)> {
    let first = text.chars().next()?;
    let (head, tail) = text.split_at(first.len_utf8());
    Some(match first {
        '-' if tail.starts_with('-') => (" ", split_while(tail, |letter| !matches!(letter, '\n' | '\r')).1),
        '/' if tail.starts_with('*') => (" ", after_comment(text)?),
        '\'' => {
            let (inside, rest) = quoted(text, head)?;
            // Whether a backslash escapes a quote depends on the session's settings.
            (!inside.contains('\\')).then_some(("?", rest))?
        }
        '"' | '`' => {
            let (name, rest) = quoted(text, head)?;
            (if name.chars().all(is_word) { name } else { &text[..text.len() - rest.len()] }, rest)
        }
        '$' if tail.starts_with(|letter: char| letter.is_ascii_digit()) => ("?", split_while(tail, is_word).1),
        '$' => {
            let tag = text.get(..split_while(tail, is_word).0.len() + 2).filter(|tag| tag.ends_with('$'))?;
            ("?", text[tag.len()..].split_once(tag)?.1)
        }
        '0'..='9' => ("?", split_while(text, |letter| is_word(letter) || letter == '.').1),
        _ if first.is_whitespace() || first.is_control() => (" ", tail),
        _ if is_word(first) => split_while(text, |letter| is_word(letter) || letter == '$'),
        _ => (head, tail),
    })
}

/// The text between the `quote` that `text` starts with and the one that closes it, and the text after that.
fn quoted<'a>(text: &'a str, quote: &str) -> Option<(&'a str, &'a str)> {
    let mut rest = text;
    // A doubled quote stands for itself.
    while let Some(inside) = rest.strip_prefix(quote) {
        rest = inside.split_once(quote)?.1;
    }
    Some((text.get(1..text.len() - rest.len() - 1)?, rest))
}

/// The text after the block comment that `text` starts with. PostgreSQL's comments nest.
fn after_comment(mut text: &str) -> Option<&str> {
    let mut depth = 0_usize;
    loop {
        if let Some(rest) = text.strip_prefix("/*") {
            (depth, text) = (depth + 1, rest);
        } else if let Some(rest) = text.strip_prefix("*/") {
            (depth, text) = (depth.checked_sub(1)?, rest);
        } else {
            text = text.get(text.chars().next()?.len_utf8()..)?;
        }
        if depth == 0 {
            return Some(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn no_value_or_comment_is_kept() {
        for (statement, normal) in [
            (r#"SELECT "t1"."a b" FROM "t1" WHERE id IN ($1, $2, $3)"#, r#"SELECT t1."a b" FROM t1 WHERE id IN (...)"#),
            ("SELECT `p` . `ID` , COUNT ( * ) FROM `p` LIMIT ?", "SELECT p.ID, COUNT (*) FROM p LIMIT ?"),
            ("/* a /* secret */ secret */ SELECT 1.5e3 -- it's secret\nFROM t", "SELECT ? FROM t"),
            ("select 'it''s -- secret' || $x$ $$ secret $x$ || $$secret$$", "select ? || ? || ?"),
            (r"SELECT a FROM t WHERE b = 'x\' secret' AND c = 'secret'", "SELECT a FROM t WHERE b = ..."),
            ("UPDATE t SET é = 'cut off secret", "UPDATE t SET é = ..."),
            ("SELECT a /* cut off secret", "SELECT a ..."),
            ("INSERT INTO t VALUES ($1,$2), ($3,$4), ($5,$6)", "INSERT INTO t VALUES (...)"),
            ("CALL pay('secret', 4111)", "CALL pay(...)"),
            ("SET application_name = secret", "SET ..."),
            ("ALTER ROLE secret PASSWORD 'secret'", "ALTER ..."),
            ("COMMIT; -- secret", "COMMIT"),
            ("(prepared statements)", "(prepared statements)"),
        ] {
            assert_eq!(normalize(statement), normal);
        }
    }
}
