//! Recognises PHP source, and the backup copies of it that editors and people leave behind.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const SOURCE_EXTENSIONS: [&str; 6] = ["php", "phps", "pht", "phtml", "phar", "inc"];
/// Extensions that have a media type but are also given to backup copies.
const COPY_EXTENSIONS: [&str; 16] =
    ["bak", "old", "orig", "org", "tmp", "txt", "src", "gz", "tgz", "bz2", "xz", "zst", "zip", "tar", "7z", "rar"];
/// How much of a file is searched for PHP's opening tag.
const SEARCHED_BYTES: usize = 16 << 10;

/// `a.php`, `a.PHP5`, `a.php~` and `a.php.bak` are source by their names. `Acme.Inc.pdf` and `jquery.inc.js` are source
/// only if the file has PHP's opening tag.
pub fn is_source(path: &Path, file: &File) -> io::Result<bool> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extensions: Vec<_> = name.split('.').skip(1).collect();
    let Some((&last, inner)) = extensions.split_last() else { return Ok(false) };
    let inner: Vec<_> = inner.iter().map(|it| letters(it)).filter(|it| is_among(it, &SOURCE_EXTENSIONS)).collect();
    if is_among(letters(last), &SOURCE_EXTENSIONS) {
        return Ok(true);
    } else if inner.is_empty() {
        return Ok(false);
    }
    let is_copy = is_among(last, &COPY_EXTENSIONS) || mime_guess::from_ext(last).is_empty();
    // With a capital, it is part of a company's name.
    Ok((is_copy && inner != ["Inc"]) || has_opening_tag(file)?)
}

/// The letters that the extension begins with.
fn letters(extension: &str) -> &str {
    extension.split(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or_default()
}

fn is_among(extension: &str, known: &[&str]) -> bool {
    known.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn has_opening_tag(file: &File) -> io::Result<bool> {
    let mut start = [0; SEARCHED_BYTES];
    let length = file.read_at(&mut start, 0)?;
    // The short tags are too short to mean anything further into a binary file.
    let has_short_tag = matches!(start, [b'<', b'?', b'=' | b' ' | b'\r' | b'\n', ..]);
    Ok(has_short_tag || start[..length].windows(5).any(|word| word.eq_ignore_ascii_case(b"<?php")))
}
