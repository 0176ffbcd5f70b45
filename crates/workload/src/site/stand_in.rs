//! A site of files with a recording's paths and sizes, so that a log alone can load a started stack.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use corewise_model::recording::StandInSummary;
use corewise_trace::Record;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::file::SiteFile;
use super::file_name::{FALLBACK_FOLDER, file_of};
use crate::request::is_success;

/// Paths are counted in order of first appearance up to this limit, and the most requested get files. Folders count as
/// files.
const MAX_COUNTED_PATHS: usize = 200_000;
const MAX_COUNTED_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 50_000;
const MAX_BYTES: u64 = 512 << 20;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The size of a file whose size the recording never gives.
const DEFAULT_FILE_BYTES: u64 = 1024;
/// The sizes of fallback files are this factor apart, so that one is within 5% of any size.
const FALLBACK_SIZE_STEP: f64 = 1.08;
const TEXT_ENDINGS: [&str; 8] = [".html", ".htm", ".txt", ".css", ".js", ".json", ".xml", ".svg"];

/// The prefix of a stand-in site's folder name in the cache.
pub(super) const NAME_PREFIX: &str = "recorded-";

/// A stand-in site: each file's path, from its first slash, with its size.
#[derive(Clone, Debug, Default, Hash, PartialEq, Serialize, Deserialize)]
pub struct StandIn(BTreeMap<String, u64>);

impl StandIn {
    pub(super) fn name(&self) -> String {
        format!("{NAME_PREFIX}{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(self))
    }

    /// Its folders, each after those above it. The site's own is the empty path.
    pub(super) fn folders(&self) -> BTreeSet<&str> {
        self.0.keys().flat_map(|file| folders_above(file)).chain([""]).collect()
    }

    pub(super) fn files(&self) -> Vec<SiteFile> {
        let file = |((path, &bytes), seed): ((&String, &u64), u64)| {
            // PHP sends plain text as it is, but might find code in noise.
            let is_text = is_script(path) || TEXT_ENDINGS.iter().any(|ending| path.ends_with(ending));
            let bytes = bytes as usize;
            let content = if is_text { Content::Text { bytes } } else { Content::Noise { seed, bytes } };
            SiteFile { path: path.clone(), content }
        };
        self.0.iter().zip(0..).map(file).collect()
    }
}

fn is_script(path: &str) -> bool {
    path.contains(".php")
}

fn folders_above(file: &str) -> impl Iterator<Item = &str> {
    file.match_indices('/').skip(1).map(|(slash, _)| &file[..slash])
}

/// What the recording tells of one path.
#[derive(Default)]
struct PathStats {
    requests: u64,
    /// The number and total bytes of the 200 responses.
    whole: (u64, u64),
    /// The Boyer-Moore vote among their sizes: the candidate, its lead, and how often it has come.
    vote: (u64, u64, u64),
    largest_part: u64,
    /// The size of a redirect or an error response.
    other: Option<u64>,
}

impl PathStats {
    fn note_whole(&mut self, size: u64) {
        self.whole = (self.whole.0 + 1, self.whole.1.saturating_add(size));
        self.vote = match self.vote {
            (candidate, lead, count) if candidate == size => (size, lead + 1, count + 1),
            (_, 0, _) => (size, 1, 1),
            (candidate, lead, count) => (candidate, lead - 1, count),
        };
    }

    /// The size that most responses had, or else their mean, which keeps the bytes right.
    fn size(&self) -> u64 {
        let size = match (self.whole, self.vote) {
            ((0, _), _) if self.largest_part > 0 => 0,
            ((0, _), _) => self.other.unwrap_or(DEFAULT_FILE_BYTES),
            ((responses, _), (candidate, _, count)) if 2 * count > responses => candidate,
            ((responses, bytes), _) => bytes / responses,
        };
        size.max(self.largest_part).min(MAX_FILE_BYTES)
    }
}

#[derive(Default)]
pub(crate) struct PathCounter {
    paths: IndexMap<String, PathStats>,
    bytes: usize,
}

impl PathCounter {
    pub fn note(&mut self, record: &Record) {
        let Some(file) = file_of(record.target()).filter(|_| !matches!(record.status, Some(404 | 410))) else { return };
        if !self.paths.contains_key(&file) {
            if self.paths.len() >= MAX_COUNTED_PATHS || self.bytes >= MAX_COUNTED_BYTES {
                return;
            }
            self.bytes += file.len();
        }
        let stats = self.paths.entry(file).or_default();
        stats.requests += 1;
        match (record.method(), record.status.unwrap_or(200), record.size) {
            ("HEAD", ..) | (_, 304, _) | (.., None) => {}
            ("GET", 200, Some(size)) => stats.note_whole(size),
            ("GET", 206, Some(size)) => stats.largest_part = stats.largest_part.max(size),
            (.., size) => stats.other = size,
        }
    }

    pub fn builder(mut self) -> StandInBuilder {
        self.paths.sort_by(|_, one, _, other| other.requests.cmp(&one.requests));
        let (mut builder, mut room) = (StandInBuilder::default(), MAX_BYTES);
        // A path that is also a folder stays a file only if it has more requests than everything under it.
        let mut under = HashMap::<&str, u64>::new();
        for (file, stats) in &self.paths {
            let also_files = folders_above(file).filter(|folder| self.paths.contains_key(*folder));
            also_files.for_each(|folder| *under.entry(folder).or_default() += stats.requests);
        }
        let is_file =
            |path: &str| self.paths.get(path).map(|stats| stats.requests) > Some(under.get(path).copied().unwrap_or(0));
        for (file, stats) in self.paths.iter().filter(|(file, _)| is_file(file) && !folders_above(file).any(is_file)) {
            let new = folders_above(file).filter(|folder| !builder.folders.contains(*folder)).count();
            if stats.size() <= room && builder.site.0.len() + builder.folders.len() + new < MAX_FILES {
                room -= stats.size();
                builder.folders.extend(folders_above(file).map(str::to_owned));
                builder.site.0.insert(file.clone(), stats.size());
            }
        }
        builder
    }
}

/// How one request is sent to a stand-in.
#[derive(Default)]
pub(crate) struct StandInRequest {
    /// The target to request instead of the recorded one.
    pub target: Option<String>,
    pub takes_any_status: bool,
}

#[derive(Default)]
pub(crate) struct StandInBuilder {
    site: StandIn,
    folders: HashSet<String>,
    moved: u64,
    not_reproduced: BTreeMap<&'static str, u64>,
}

impl StandInBuilder {
    pub fn map_request(&mut self, record: &Record, is_counted: bool) -> StandInRequest {
        let (file, status) = (file_of(record.target()), record.status.unwrap_or(200));
        let has_file = file.as_ref().is_some_and(|file| self.site.0.contains_key(file));
        let asks_for_index = record.target().split('?').next().is_some_and(|path| path.ends_with('/'));
        let is_folder = |file: &str| match file.rsplit_once('/') {
            Some((folder, _)) if asks_for_index => folder.is_empty() || self.folders.contains(folder),
            _ => self.folders.contains(file),
        };
        let is_folder = file.as_deref().is_some_and(is_folder);
        let (reads, succeeded) = (matches!(record.method(), "GET" | "HEAD"), is_success(status));
        let runs_script = is_script(file.as_deref().unwrap_or(record.target()));
        let mismatch = match status {
            _ if !reads => Some("method"),
            _ if succeeded && runs_script => Some("script"),
            _ if record.size.is_some_and(|size| size > MAX_FILE_BYTES) => Some("too_large"),
            200 | 206 | 304 => None,
            404 if file.is_some() && !has_file && !is_folder => None,
            301 if is_folder && !asks_for_index => None,
            300..400 => Some("redirect"),
            _ => Some("status"),
        };
        let target = (reads && succeeded && !has_file).then(|| self.fallback(record.size.filter(|&size| size > 0)));
        if is_counted {
            self.moved += u64::from(target.is_some());
            mismatch.into_iter().for_each(|reason| *self.not_reproduced.entry(reason).or_default() += 1);
        }
        StandInRequest { target, takes_any_status: !(reads && succeeded) || runs_script }
    }

    fn fallback(&mut self, size: Option<u64>) -> String {
        let size = size.unwrap_or(DEFAULT_FILE_BYTES).min(MAX_FILE_BYTES) as f64;
        let size = FALLBACK_SIZE_STEP.powf(size.log(FALLBACK_SIZE_STEP).round()).round() as u64;
        let path = format!("/{FALLBACK_FOLDER}/{size}");
        self.site.0.insert(path.clone(), size);
        path
    }

    pub fn finish(self) -> (StandIn, StandInSummary) {
        let Self { site, moved, not_reproduced, .. } = self;
        let not_reproduced = not_reproduced.into_iter().map(|(reason, count)| (reason.to_owned(), count)).collect();
        let summary =
            StandInSummary { files: site.0.len() as u64, bytes: site.0.values().sum(), moved, not_reproduced };
        (site, summary)
    }
}

#[cfg(test)]
mod tests {
    use corewise_trace::RecordParts;

    use super::*;

    fn site(responses: impl IntoIterator<Item = (String, u64)>) -> StandIn {
        let mut paths = PathCounter::default();
        for (target, size) in responses {
            let parts =
                RecordParts { method: b"GET", target: target.as_bytes(), size: Some(size), ..RecordParts::default() };
            paths.note(&Record::new(parts).unwrap());
        }
        paths.builder().site
    }

    #[test]
    fn the_more_requested_of_a_file_and_a_folder_stays_with_its_usual_or_mean_size() {
        let responses = [("/a", 5), ("/a", 9), ("/a", 5), ("/a/b", 1), ("/c", 1), ("/c/d?1", 10), ("/c/d?2", 30)];
        let files = site(responses.map(|(target, size)| (target.to_owned(), size))).0;
        assert_eq!(files, [("/a".to_owned(), 5), ("/c/d".to_owned(), 20)].into());
    }

    #[test]
    fn a_site_keeps_to_its_limits() {
        let many = |count, size| site((0..count).map(|number| (format!("/{number}/file"), size))).0;
        assert_eq!(many(60_000, 1).len(), MAX_FILES / 2);
        assert_eq!(many(100, u64::MAX).values().sum::<u64>(), MAX_BYTES);
    }

    #[test]
    fn only_a_path_that_stays_inside_and_that_servers_agree_on_names_a_file() {
        for (target, file) in
            [("/", "/index.html"), ("//a//b/?c=/../%25", "/a/b/index.html"), ("/caf%C3%A9%20a", "/café a")]
        {
            assert_eq!(file_of(target).as_deref(), Some(file));
        }
        let (long, deep) = (format!("/{}", "a".repeat(256)), "/a".repeat(33));
        let odd = "/../a /a/.. /%2e%2E/a /a%2f..%2fb /a%5c..%5cb /%252e /a%00 /a%ff /a%zz /.htaccess /a?%0a /a#b * /corewise-spare";
        for target in odd.split(' ').chain([&*long, &deep]) {
            assert_eq!(file_of(target), None, "{target}");
        }
    }
}
