//! Derives the type of a request from its path, so that requests which cost about the same count together.

/// Extensions of server-side scripts. Each script is a request type of its own.
const SCRIPT_EXTENSIONS: [&str; 12] =
    ["php", "cgi", "pl", "py", "asp", "aspx", "ashx", "asmx", "jsp", "do", "action", "cfm"];
const MAX_SEGMENTS: usize = 2;
const MAX_SEGMENT_BYTES: usize = 48;

/// `*.png` for a file, and else the start of the path with `*` for what looks like an identifier: `/users/*`,
/// `/shop/cart.php`, `/api/v2/orders`. `target` is that of a [`Record`](crate::Record).
pub fn request_type(target: &str) -> String {
    let mut name = String::new();
    write_type(target, &mut name);
    name
}

/// Like [`request_type`], but reuses the allocation of `name`.
pub(crate) fn write_type(target: &str, name: &mut String) {
    let path = &target[..memchr::memchr3(b'?', b';', b'#', target.as_bytes()).unwrap_or(target.len())];
    name.clear();
    if let Some(extension) = file_extension(path).filter(|extension| !is_script(extension)) {
        name.extend(["*.", extension]);
        return name.make_ascii_lowercase();
    }
    let mut significant = 0;
    for segment in path.split('/').filter(|segment| !segment.is_empty()).take(2 * MAX_SEGMENTS) {
        name.extend(["/", if is_identifier(segment) { "*" } else { segment }]);
        significant += usize::from(!is_api_prefix(segment));
        if significant == MAX_SEGMENTS {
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

pub(crate) fn is_script(extension: &str) -> bool {
    SCRIPT_EXTENSIONS.iter().any(|script| extension.eq_ignore_ascii_case(script))
}

pub(crate) fn file_extension(path: &str) -> Option<&str> {
    let (stem, extension) =
        path.split_at(path.len() - path.bytes().rev().take_while(u8::is_ascii_alphanumeric).count());
    (stem.ends_with('.') && extension.len() <= 6 && extension.bytes().any(|byte| byte.is_ascii_alphabetic()))
        .then_some(extension)
}

/// Whether a segment looks like a number, a hash or an article's slug.
pub(crate) fn is_identifier(segment: &str) -> bool {
    let count = |predicate: fn(&u8) -> bool| segment.bytes().filter(predicate).count();
    let digits = count(u8::is_ascii_digit);
    digits == segment.len() || digits >= 3 || segment.len() > MAX_SEGMENT_BYTES || count(|&byte| byte == b'-') >= 3
}
