//! The small site that a started stack serves, and the requests that go with it.

use std::{fs, io};

use crate::mix::Entry;
use crate::request::Path;

const FILES: [(&str, usize); 4] = [("index.html", 1), ("10k.html", 10), ("100k.html", 100), ("1m.html", 1024)];

pub fn write(folder: &std::path::Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("page.php"), include_str!("../assets/page.php"))?;
    let text = || b"<!doctype html>\n".iter().chain(b"<p>A line of a page that corewise generated.\n".iter().cycle());
    FILES.iter().try_for_each(|(name, kibibytes)| {
        fs::write(folder.join(name), text().take(kibibytes * 1024).copied().collect::<Vec<_>>())
    })
}

/// The 1 KiB file.
pub fn small_file() -> Path {
    Path::new("/index.html")
}

/// Four requests in five for the small file, and one for a 20 kB page that the server renders.
pub fn files_and_pages() -> Vec<Entry> {
    const PAGES: u32 = 64;
    let page = |id| Entry {
        class: "dynamic".to_owned(),
        path: Path::new(&format!("/page.php?id={id}&bytes=20000")),
        weight: 0.2 / f64::from(PAGES),
    };
    let file = Entry { class: "static".to_owned(), path: small_file(), weight: 0.8 };
    std::iter::once(file).chain((1..=PAGES).map(page)).collect()
}
