//! One line of a server's request log.

/// The request target and the status. A line that starts with its path, which may contain spaces, ends with its status.
/// In any other line the target is the first word that starts with a slash, and the status is the next three-digit
/// word.
pub fn fields(line: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    if line.starts_with(b"/") {
        let mut from_end = line.trim_ascii_end().rsplitn(2, |&byte| byte == b' ');
        let status = from_end.next();
        return Some((from_end.next()?, status));
    }
    let mut words = line.split(u8::is_ascii_whitespace).skip_while(|word| !word.starts_with(b"/"));
    Some((words.next()?, words.find(|word| word.len() == 3 && word.iter().all(u8::is_ascii_digit))))
}
