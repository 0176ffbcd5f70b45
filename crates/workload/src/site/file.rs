//! One file of a site, and the request for it.

use super::content::Content;
use crate::request::Path;
use crate::step::Step;

pub const STATIC: &str = "static";
const DYNAMIC: &str = "dynamic";

pub struct SiteFile {
    /// The path in its URL.
    pub path: String,
    pub content: Content,
}

impl SiteFile {
    pub fn step(&self, class: &str) -> Step {
        Step { content: Some(self.content), ..Step::get(class, &Path::new(&self.path)) }
    }
}

/// The request for a page of `bytes` that the server renders.
pub fn page(id: usize, bytes: usize) -> Step {
    SiteFile { path: format!("/page.php?id={id}&bytes={bytes}"), content: Content::Page { id, bytes } }.step(DYNAMIC)
}
