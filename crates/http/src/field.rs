//! The values of the header fields that frame a message.

/// The members of a comma-separated value.
pub fn members(value: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

pub fn has_member(value: &[u8], token: &str) -> bool {
    members(value).any(|member| member.eq_ignore_ascii_case(token.as_bytes()))
}

/// Parses a number of digits only. A sign, a space or an overflow gives `None`.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let push = |number: u64, &digit: &u8| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}

/// Parses a Content-Length. It may be repeated, within the value or after an `earlier` header, if all copies agree.
pub fn content_length(value: &[u8], earlier: Option<u64>) -> Option<u64> {
    let mut lengths = members(value).map(decimal);
    let first = lengths.next()??;
    (earlier.is_none_or(|length| length == first) && lengths.all(|length| length == Some(first))).then_some(first)
}
