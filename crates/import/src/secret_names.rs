//! Tells from a name whether the value under it is a credential.

use crate::naming::words;

const SECRET_PARTS: &str = "password passwd passphrase secret credential apikey csrf xsrf authorization authentication";
const SECRET_ENDINGS: &str = "token sessionid sessid signature nonce jwt cookie accesskey privatekey authkey appkey \
    sessionkey subscriptionkey licensekey consumerkey clientkey masterkey assertion codeverifier cardnumber";
const SECRET_LAST_WORDS: &str = "pwd pw pass auth bearer session sid sig otp totp pin passcode cvv cvc";
/// Names that look secret and are not.
const HARMLESS_PARTS: &str = "pagetoken nexttoken continuationtoken secretar idempotency";

/// A name such as `token[value]` is secret if one that encloses it is.
pub fn is_secret_name(name: &str) -> bool {
    is_secret_itself(name) || name.match_indices('[').take(8).any(|(at, _)| is_secret_group(&name[..at]))
}

/// Whether everything in a list or an object of this name is secret. Only here is a plural, as `max_tokens` is a count.
pub fn is_secret_group(name: &str) -> bool {
    let singular = name.strip_suffix('s').unwrap_or(name);
    !singular.eq_ignore_ascii_case("key") && (is_secret_itself(name) || is_secret_itself(singular))
}

fn is_secret_itself(name: &str) -> bool {
    let words = words(name);
    let joined = words.concat();
    let joined = joined.trim_end_matches(|c: char| c.is_ascii_digit());
    let last = words.last().map_or("", |word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    !HARMLESS_PARTS.split(' ').any(|part| joined.contains(part))
        && (joined == "key"
            || SECRET_PARTS.split(' ').any(|part| joined.contains(part))
            || SECRET_ENDINGS.split(' ').any(|ending| joined.ends_with(ending))
            || SECRET_LAST_WORDS.split(' ').any(|word| word == last))
}
