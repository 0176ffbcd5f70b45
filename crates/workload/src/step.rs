//! One request as a workload describes it, with the checks and captures on its response.

use serde::{Deserialize, Serialize};

use crate::capture::{Capture, Extractor};
use crate::check::Check;
use crate::interpolation::Interpolated;
use crate::request::{Method, Path};
use crate::site::content::Content;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub(crate) class: String,
    pub(crate) method: Method,
    pub(crate) path: Interpolated,
    pub(crate) headers: Vec<(String, Interpolated)>,
    pub(crate) body: Interpolated,
    /// Whether it is a download, which is also judged by its time per megabyte and does not count as a page.
    pub(crate) is_download: bool,
    /// The only statuses that are ok, unless this is empty.
    pub(crate) statuses: Vec<u16>,
    pub(crate) follows_redirects: bool,
    pub(crate) checks: Vec<Check>,
    /// The body that a generated site responds with.
    pub(crate) content: Option<Content>,
    pub(crate) captures: Vec<Capture<String>>,
}

impl Step {
    pub fn get(class: &str, path: &Path) -> Self {
        Self { class: class.to_owned(), path: path.to_string().into(), ..Self::default() }
    }

    /// Every text of it that may hold values.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &Interpolated> {
        let keys =
            self.captures.iter().flat_map(|it| if let Extractor::Json(keys) = &it.from { &keys[..] } else { &[] });
        let headers = self.headers.iter().map(|(_, value)| value);
        [&self.path, &self.body]
            .into_iter()
            .chain(headers)
            .chain(self.checks.iter().map(|check| &check.expected))
            .chain(keys)
    }

    /// The derived class that takes a download's time per megabyte.
    pub(crate) fn per_mb_class(&self) -> Option<String> {
        self.is_download.then(|| format!("{}/MB", self.class))
    }
}
