//! Derives the type of a request from its path, so that requests which cost about the same count together.

/// Files with these endings are programs, and each is a type of its own.
const SCRIPTS: [&str; 12] = ["php", "cgi", "pl", "py", "asp", "aspx", "ashx", "asmx", "jsp", "do", "action", "cfm"];
const MOST_SEGMENTS: usize = 2;
const MOST_SEGMENT_BYTES: usize = 32;

/// `*.png` for a file, and else the start of the path with `*` for what looks like an identifier: `/users/*`,
/// `/shop/cart.php`, `/api/v2/orders`. `target` is that of a [`Record`](crate::Record).
pub fn request_type(target: &str) -> String {
    let path = &target[..memchr::memchr3(b'?', b';', b'#', target.as_bytes()).unwrap_or(target.len())];
    if let Some(ending) =
        ending(path).filter(|ending| !SCRIPTS.iter().any(|script| ending.eq_ignore_ascii_case(script)))
    {
        let mut name = ["*.", ending].concat();
        name.make_ascii_lowercase();
        return name;
    }
    let (mut name, mut telling) = (String::with_capacity(path.len()), 0);
    for segment in path.split('/').filter(|segment| !segment.is_empty()).take(2 * MOST_SEGMENTS) {
        let prefix = segment == "api" || segment.strip_prefix('v').is_some_and(|rest| rest.parse::<u8>().is_ok());
        name.push('/');
        name.push_str(if !prefix && is_identifier(segment) { "*" } else { segment });
        telling += usize::from(!prefix);
        if telling == MOST_SEGMENTS {
            break;
        }
    }
    if name.is_empty() { "/".to_owned() } else { name }
}

fn ending(path: &str) -> Option<&str> {
    let ending = &path[memchr::memrchr(b'.', path.as_bytes())? + 1..];
    let plain = ending.len() <= 6 && ending.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (plain && ending.bytes().any(|byte| byte.is_ascii_alphabetic())).then_some(ending)
}

/// A number, a hash, or the title of an article.
fn is_identifier(segment: &str) -> bool {
    let count = |wanted: fn(&u8) -> bool| segment.bytes().filter(wanted).count();
    let digits = count(u8::is_ascii_digit);
    digits == segment.len() || digits >= 3 || segment.len() > MOST_SEGMENT_BYTES || count(|&byte| byte == b'-') >= 3
}
