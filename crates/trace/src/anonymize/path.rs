//! Hashes a path segment by segment. Any of them may be a name or a token, so only what is listed here stays. Requests
//! of one [type](crate::request_type()) still have one type afterwards.

use super::hash::{Hasher, MAX_SHORT_BYTES};
use crate::request_type::{file_extension, is_api_prefix, is_identifier, is_script};

/// The extensions that are kept, besides those of scripts. Any other may be part of a name, as in `ann.lee`.
const EXTENSIONS: [&str; 52] = [
    "7z", "apk", "atom", "avif", "bin", "bmp", "br", "bz2", "css", "csv", "deb", "dmg", "doc", "docx", "eot", "exe",
    "gif", "gz", "htm", "html", "ico", "iso", "jar", "jpeg", "jpg", "js", "json", "m3u8", "m4s", "map", "mjs", "mp3",
    "mp4", "ogg", "otf", "pdf", "png", "rss", "svg", "tar", "tgz", "ts", "ttf", "txt", "wasm", "webm", "webp", "woff",
    "woff2", "xlsx", "xml", "zip",
];

pub fn anonymize_segment(hasher: &Hasher, segment: &mut [u8]) {
    let was_identifier = satisfies(segment, is_identifier);
    let extension_bytes =
        str::from_utf8(segment).ok().and_then(file_extension).map_or(0, |extension| 1 + extension.len());
    let stem_bytes = segment.len() - extension_bytes;
    let (stem, extension) = segment.split_at_mut(stem_bytes);
    if let Some(extension) = extension.get_mut(1..).filter(|extension| !satisfies(extension, is_known_extension)) {
        extension.make_ascii_lowercase();
        hasher.permute(extension, |extension| satisfies(extension, is_known_extension));
    }

    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    if satisfies(stem, is_harmless) {
        return;
    }
    if stem.iter().all(u8::is_ascii_digit) {
        hasher.value(stem);
    } else if stem.len() <= MAX_SHORT_BYTES && stem.iter().all(is_plain) {
        hasher.permute(stem, |stem| satisfies(stem, is_harmless));
    } else if !was_identifier {
        hasher.letters(stem);
    } else {
        hasher.value(stem);
        // It still has to look like an identifier, which three digits do.
        if !satisfies(segment, is_identifier) {
            segment[..stem_bytes].iter_mut().take(3).for_each(|byte| *byte = b'0' + *byte % 10);
        }
    }
}

fn satisfies(text: &[u8], predicate: fn(&str) -> bool) -> bool {
    str::from_utf8(text).is_ok_and(predicate)
}

fn is_harmless(stem: &str) -> bool {
    matches!(stem, "" | "." | ".." | "*" | "index") || is_api_prefix(stem)
}

fn is_known_extension(extension: &str) -> bool {
    is_script(extension) || EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
