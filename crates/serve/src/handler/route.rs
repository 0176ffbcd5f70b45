//! Decides what answers a request: the status page, the renderer, a file or a script.

use std::sync::Arc;

use corewise_http::request::Request;
use corewise_http::target;

use super::Client;
use crate::App;
use crate::board::Count;
use crate::files::{Finder, Found};
use crate::gateway::{Exchange, Script};
use crate::render::Renderer;
use crate::reply::Reply;
use crate::shared::Shared;
use crate::upload::Content;

pub enum Routed {
    /// With the class of the request.
    Answered(Count),
    /// Looking at the counts does not change them.
    Uncounted,
    Relayed(Box<Exchange>),
}

pub struct Router<'a> {
    shared: &'a Shared<'a>,
    pub finder: Finder<'a>,
    renderer: Renderer,
    /// The normalised path, and then the name of what was found for it.
    path: Vec<u8>,
    /// What followed the name of a script.
    path_info: Vec<u8>,
}

impl<'a> Router<'a> {
    pub fn new(shared: &'a Shared<'a>, finder: Finder<'a>) -> Self {
        Self { shared, finder, renderer: Renderer::default(), path: Vec::new(), path_info: Vec::new() }
    }

    pub fn answer(
        &mut self,
        request: &Request,
        content: Option<Content>,
        client: &Client,
        reply: &mut Reply,
    ) -> Routed {
        let config = self.shared.config;
        let parts = target::split(request.target);
        let query = match parts.and_then(|(path, query)| target::normalise(path, &mut self.path).map(|()| query)) {
            Ok(query) => query,
            Err(_) if (request.method, request.target) == ("OPTIONS", "*") => {
                reply.plain(200, &[]);
                return Routed::Answered(Count::Static);
            }
            Err(bad) => {
                reply.plain(bad.status(), &[]);
                return Routed::Answered(Count::Static);
            }
        };
        if config.status_path.as_ref().is_some_and(|path| path.as_bytes() == self.path) {
            let report = format!("{}\n", self.shared.board.report());
            reply.begin(200).header("Cache-Control", b"no-store").body("application/json", report.as_bytes());
            return Routed::Uncounted;
        }
        let Some(found) = self.find() else {
            self.renderer.answer(query.unwrap_or_default(), reply);
            return Routed::Answered(Count::Dynamic);
        };
        match (found.as_deref(), &config.app) {
            (Ok(Found::Script(file)), App::Php(backend)) => {
                let script = Script { root: &config.root, file, name: &self.path, path_info: &self.path_info, query };
                return Routed::Relayed(Box::new(Exchange::new(backend, &script, request, content, client)));
            }
            (Ok(Found::Script(_)), _) => reply.plain(403, &[]),
            (Ok(Found::Document(document)), _) if matches!(request.method, "GET" | "HEAD") => {
                document.answer(request, reply)
            }
            (Ok(Found::Document(_)), _) => reply.plain(405, &[("Allow", b"GET, HEAD")]),
            (Ok(Found::Folder), _) => {
                // Built from the normalised path, so that `//host/..` cannot make it lead to another site.
                let (path, mark) = (target::encode(&self.path), query.map_or("", |_| "?"));
                reply.plain(301, &[("Location", format!("{path}/{mark}{}", query.unwrap_or_default()).as_bytes())]);
            }
            (Err(&status), _) => {
                // A 503 means that descriptors ran out, and closing gives one back.
                reply.keep_alive &= status != 503;
                reply.plain(status, &[]);
            }
        }
        Routed::Answered(Count::Static)
    }

    /// Gives `None` for a page of the renderer's, and otherwise what was found or the status of a refusal.
    fn find(&mut self) -> Option<Result<Arc<Found>, u16>> {
        match (self.find_path(), &self.shared.config.fallback) {
            (Some(Err(404)), Some(fallback)) => {
                fallback.as_bytes().clone_into(&mut self.path);
                self.find_path()
            }
            (found, _) => found,
        }
    }

    fn find_path(&mut self) -> Option<Result<Arc<Found>, u16>> {
        self.path_info.clear();
        let indexes: &[&str] = match self.shared.config.app {
            App::Render if self.path.ends_with(b".php") => return None,
            App::None | App::Render => &["index.html"],
            App::Php(_) => {
                if let Some(at) = self.path.windows(5).position(|window| window == b".php/") {
                    self.path_info.extend(self.path.drain(at + 4..));
                }
                &["index.html", "index.php"]
            }
        };
        let found = if self.path.ends_with(b"/") { self.find_index(indexes) } else { self.finder.find(&self.path) };
        Some(match found.as_deref() {
            Ok(Found::Folder) if !self.path_info.is_empty() => Err(404),
            _ => found,
        })
    }

    fn find_index(&mut self, names: &[&str]) -> Result<Arc<Found>, u16> {
        let folder = self.path.len();
        for name in names {
            self.path.truncate(folder);
            self.path.extend_from_slice(name.as_bytes());
            match self.finder.find(&self.path) {
                Err(404) => {}
                found => return found,
            }
        }
        Err(404)
    }
}
