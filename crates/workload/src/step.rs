//! One request as a workload describes it, with what its answer must be and what is kept of that.

use serde::{Deserialize, Serialize};

use crate::capture::{Capture, Finder};
use crate::request::{Method, Path};
use crate::site::Content;
use crate::text::Text;

/// The class of requests that are given none.
pub const ALL: &str = "all";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub(crate) class: String,
    pub(crate) method: Method,
    pub(crate) path: Text,
    pub(crate) headers: Vec<(String, Text)>,
    pub(crate) body: Text,
    /// It is judged by its time per megabyte too, and is no page.
    pub(crate) is_download: bool,
    /// If there are any, the only ones that are ok.
    pub(crate) statuses: Vec<u16>,
    pub(crate) contains: Option<Text>,
    /// What a generated site answers.
    pub(crate) content: Option<Content>,
    pub(crate) captures: Vec<Capture<String>>,
}

impl Step {
    pub fn get(class: &str, path: &Path) -> Self {
        Self { class: class.to_owned(), path: path.to_string().into(), ..Self::default() }
    }

    /// Every text of it that may hold values.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &Text> {
        let keys = self.captures.iter().flat_map(|it| if let Finder::Json(keys) = &it.from { &keys[..] } else { &[] });
        let headers = self.headers.iter().map(|(_, value)| value);
        [&self.path, &self.body].into_iter().chain(headers).chain(&self.contains).chain(keys)
    }

    /// The derived class that takes a download's time per megabyte.
    pub(crate) fn pace_class(&self) -> Option<String> {
        self.is_download.then(|| format!("{}/MB", self.class))
    }
}
