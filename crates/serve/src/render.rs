//! The built-in dynamic page: a search over generated support articles, sorted, escaped and rendered as a table.
//!
//! It stands in for an application, so every request does all of the work and nothing is kept but empty buffers.

use std::io::Write;
use std::ops::RangeInclusive;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

use crate::reply::ResponseWriter;

const DEFAULT_BYTES: u64 = 20_000;
/// From the smallest page that fits its header and footer with any id, to one that takes tens of milliseconds to
/// render.
const PAGE_BYTES: RangeInclusive<u64> = 128..=1 << 20;
/// One article is found for this many bytes of page. A row takes about 170, so about one in eight is shown, as with
/// the first page of a search.
const PAGE_BYTES_PER_ARTICLE: usize = 20;

#[rustfmt::skip]
const WORDS: [&str; 32] = [
    "adapter", "backup", "battery", "cable", "controller", "display", "driver", "firmware", "install", "keyboard",
    "memory", "network", "printer", "recovery", "router", "scanner", "storage", "update", "utility", "wireless",
    "for", "with", "after", "fails", "R&D", "Q&A", "<beta>", "<none>", "\"quiet\"", "15\"", "user's", "won't",
];

struct Article {
    title: std::ops::Range<usize>,
    number: u32,
    kilobytes: f32,
    downloads: u32,
}

#[derive(Default)]
pub struct Renderer {
    titles: String,
    articles: Vec<Article>,
    page: Vec<u8>,
}

impl Renderer {
    pub fn respond(&mut self, query: &str, reply: &mut ResponseWriter) {
        let number = |name: &str, default: u64| {
            let value = query.split('&').find_map(|pair| pair.strip_prefix(name));
            value.map_or(Some(default), |digits| digits.parse().ok())
        };
        match (number("id=", 0), number("bytes=", DEFAULT_BYTES)) {
            (Some(id), Some(bytes)) if PAGE_BYTES.contains(&bytes) => {
                self.search(id, bytes as usize / PAGE_BYTES_PER_ARTICLE);
                self.render_page(id, bytes as usize);
                reply.begin(200).body("text/html; charset=utf-8", &self.page);
            }
            _ => {
                let (min, max) = PAGE_BYTES.into_inner();
                let rule = format!("id must be a whole number, and bytes one from {min} to {max}\n");
                reply.begin(400).body("text/plain", rule.as_bytes());
            }
        }
    }

    fn search(&mut self, id: u64, count: usize) {
        let mut random = Pcg32::seed_from_u64(id);
        let Self { titles, articles, .. } = self;
        titles.clear();
        articles.clear();
        for _ in 0..count {
            let start = titles.len();
            for _ in 0..random.random_range(5..12) {
                titles.extend([WORDS[random.random_range(0..WORDS.len())], " "]);
            }
            articles.push(Article {
                title: start..titles.len() - 1,
                number: random.random_range(100_000..1_000_000),
                kilobytes: random.random_range(1.0..50_000.0),
                downloads: random.random_range(0..100_000),
            });
        }
        // Sort as a catalogue would, ignoring spaces and punctuation.
        let words = |article: &Article| titles[article.title.clone()].bytes().filter(u8::is_ascii_alphanumeric);
        articles.sort_unstable_by(|a, b| words(a).cmp(words(b)));
    }

    fn render_page(&mut self, id: u64, bytes: usize) {
        let (page, end) = (&mut self.page, format!("</table>\n<!-- page {id} -->"));
        page.clear();
        // Writing to a vector cannot fail.
        let _ = write!(page, "<!doctype html>\n<title>Page {id}</title>\n<table>\n");
        for Article { title, number, kilobytes, downloads } in &self.articles {
            let before = page.len();
            let _ = write!(page, "<tr><td><a href=\"/page.php?id={number}\">");
            escape(&self.titles[title.clone()], page);
            let _ = writeln!(page, "</a></td><td>{kilobytes:.1} kB</td><td>{downloads} downloads</td></tr>");
            if page.len() + end.len() > bytes {
                page.truncate(before);
                break;
            }
        }
        page.resize(bytes - end.len(), b' ');
        page.extend_from_slice(end.as_bytes());
    }
}

fn escape(text: &str, page: &mut Vec<u8>) {
    for byte in text.bytes() {
        match byte {
            b'&' => page.extend_from_slice(b"&amp;"),
            b'<' => page.extend_from_slice(b"&lt;"),
            b'>' => page.extend_from_slice(b"&gt;"),
            b'"' => page.extend_from_slice(b"&quot;"),
            b'\'' => page.extend_from_slice(b"&#39;"),
            _ => page.push(byte),
        }
    }
}
