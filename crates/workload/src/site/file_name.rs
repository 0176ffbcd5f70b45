//! Which file of a stand-in site a recorded target names.

use percent_encoding::percent_decode_str;

const MAX_TARGET_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 32;

/// The folder of the fallback files, which serve requests whose own path has no file.
pub const FALLBACK_FOLDER: &str = "corewise-spare";
const INDEX: &str = "index.html";

/// The file that every server maps a target to. It is `None` wherever servers differ, and for any name that begins with
/// a dot, so that no recorded path can escape the site's folder or configure a server.
pub fn file_of(target: &str) -> Option<String> {
    let is_plain = |text: &str| !text.contains(|c: char| c.is_control() || matches!(c, '%' | '\\' | '#'));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let query = percent_decode_str(query).decode_utf8().ok()?;
    if target.len() > MAX_TARGET_BYTES || target.contains('#') || query.contains(char::is_control) {
        return None;
    }
    let mut file = String::with_capacity(path.len() + INDEX.len() + 1);
    let names = path.strip_prefix('/')?.split('/').filter(|name| !name.is_empty());
    for (depth, name) in names.chain(path.ends_with('/').then_some(INDEX)).enumerate() {
        let name = percent_decode_str(name).decode_utf8().ok()?;
        let is_ours = depth == 0 && name == FALLBACK_FOLDER;
        let is_unsafe = name.starts_with('.') || name.contains('/') || !is_plain(&name);
        if is_ours || is_unsafe || depth >= MAX_DEPTH || name.len() > MAX_NAME_BYTES {
            return None;
        }
        file.extend(["/", &name]);
    }
    Some(file)
}
