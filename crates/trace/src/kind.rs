//! Derives the type of a request from its path, so that requests which cost about the same count together.

/// Files with these endings are programs, and each is a type of its own.
const SCRIPTS: [&str; 12] = ["php", "cgi", "pl", "py", "asp", "aspx", "ashx", "asmx", "jsp", "do", "action", "cfm"];
const MOST_SEGMENTS: usize = 2;
const MOST_SEGMENT_BYTES: usize = 48;

/// `*.png` for a file, and else the start of the path with `*` for what looks like an identifier: `/users/*`,
/// `/shop/cart.php`, `/api/v2/orders`. `target` is that of a [`Record`](crate::Record).
pub fn request_type(target: &str) -> String {
    let mut name = String::new();
    write_type(target, &mut name);
    name
}

/// The same into a string that is used again.
pub(crate) fn write_type(target: &str, name: &mut String) {
    let path = &target[..memchr::memchr3(b'?', b';', b'#', target.as_bytes()).unwrap_or(target.len())];
    name.clear();
    if let Some(ending) = ending(path).filter(|ending| !is_script(ending)) {
        name.extend(["*.", ending]);
        return name.make_ascii_lowercase();
    }
    let mut telling = 0;
    for segment in path.split('/').filter(|segment| !segment.is_empty()).take(2 * MOST_SEGMENTS) {
        name.extend(["/", if is_identifier(segment) { "*" } else { segment }]);
        telling += usize::from(!is_api_prefix(segment));
        if telling == MOST_SEGMENTS {
            break;
        }
    }
    if name.is_empty() {
        name.push('/');
    }
}

/// `api` or a version such as `v2`, which say nothing about a request's cost.
pub(crate) fn is_api_prefix(segment: &str) -> bool {
    segment == "api" || segment.strip_prefix('v').is_some_and(|rest| rest.parse::<u8>().is_ok())
}

pub(crate) fn is_script(ending: &str) -> bool {
    SCRIPTS.iter().any(|script| ending.eq_ignore_ascii_case(script))
}

pub(crate) fn ending(path: &str) -> Option<&str> {
    let (stem, ending) = path.split_at(path.len() - path.bytes().rev().take_while(u8::is_ascii_alphanumeric).count());
    (stem.ends_with('.') && ending.len() <= 6 && ending.bytes().any(|byte| byte.is_ascii_alphabetic()))
        .then_some(ending)
}

/// A number, a hash, or the title of an article.
pub(crate) fn is_identifier(segment: &str) -> bool {
    let count = |wanted: fn(&u8) -> bool| segment.bytes().filter(wanted).count();
    let digits = count(u8::is_ascii_digit);
    digits == segment.len() || digits >= 3 || segment.len() > MOST_SEGMENT_BYTES || count(|&byte| byte == b'-') >= 3
}
