//! Routes a request to the status page, the renderer, a file or a script.

use std::sync::Arc;

use corewise_http::request::Request;
use corewise_http::target;

use crate::PhpHandler;
use crate::client::ClientSocket;
use crate::files::{FileFinder, Resource};
use crate::gateway::{CgiScript, FastCgiExchange};
use crate::metrics::MetricId;
use crate::render::Renderer;
use crate::reply::ResponseWriter;
use crate::shared::ServerState;
use crate::upload::RequestBody;

pub enum Routed {
    /// The response is written. Holds the counter of the request's class.
    Responded(MetricId),
    /// The status page, which does not count itself.
    Uncounted,
    Relayed(Box<FastCgiExchange>),
}

pub struct Router<'a> {
    shared: &'a ServerState<'a>,
    pub finder: FileFinder<'a>,
    renderer: Renderer,
    /// The normalised path, and then the name of what was found for it.
    path: Vec<u8>,
    /// What followed the name of a script.
    path_info: Vec<u8>,
}

impl<'a> Router<'a> {
    pub fn new(shared: &'a ServerState<'a>, finder: FileFinder<'a>) -> Self {
        Self { shared, finder, renderer: Renderer::default(), path: Vec::new(), path_info: Vec::new() }
    }

    pub fn respond(
        &mut self,
        request: &Request,
        content: Option<RequestBody>,
        client: &ClientSocket,
        reply: &mut ResponseWriter,
    ) -> Routed {
        let config = self.shared.config;
        let parts = target::split(request.target);
        let query = match parts.and_then(|(path, query)| target::normalise(path, &mut self.path).map(|()| query)) {
            Ok(query) => query,
            Err(_) if (request.method, request.target) == ("OPTIONS", "*") => {
                reply.plain(200, &[]);
                return Routed::Responded(MetricId::Static);
            }
            Err(bad) => {
                reply.plain(bad.status(), &[]);
                return Routed::Responded(MetricId::Static);
            }
        };
        if config.status_path.as_ref().is_some_and(|path| path.as_bytes() == self.path) {
            let report = format!("{}\n", self.shared.metrics.report());
            reply.begin(200).header("Cache-Control", b"no-store").body("application/json", report.as_bytes());
            return Routed::Uncounted;
        }
        let Some(found) = self.find() else {
            self.renderer.respond(query.unwrap_or_default(), reply);
            return Routed::Responded(MetricId::Dynamic);
        };
        match (found.as_deref(), &config.app) {
            (Ok(Resource::Script(file)), PhpHandler::Php(backend)) => {
                let script =
                    CgiScript { root: &config.root, file, name: &self.path, path_info: &self.path_info, query };
                return Routed::Relayed(Box::new(FastCgiExchange::new(backend, &script, request, content, client)));
            }
            (Ok(Resource::Script(_)), _) => reply.plain(403, &[]),
            (Ok(Resource::StaticFile(document)), _) if matches!(request.method, "GET" | "HEAD") => {
                document.respond(request, reply)
            }
            (Ok(Resource::StaticFile(_)), _) => reply.plain(405, &[("Allow", b"GET, HEAD")]),
            (Ok(Resource::Folder), _) => {
                // Built from the normalised path, so that `//host/..` cannot redirect to another site.
                let (path, mark) = (target::encode(&self.path), query.map_or("", |_| "?"));
                reply.plain(301, &[("Location", format!("{path}/{mark}{}", query.unwrap_or_default()).as_bytes())]);
            }
            (Err(&status), _) => {
                // A 503 means that descriptors ran out, and closing gives one back.
                reply.keep_alive &= status != 503;
                reply.plain(status, &[]);
            }
        }
        Routed::Responded(MetricId::Static)
    }

    /// None for a rendered page, and otherwise what was found or an error status.
    fn find(&mut self) -> Option<Result<Arc<Resource>, u16>> {
        match (self.find_path(), &self.shared.config.fallback) {
            (Some(Err(404)), Some(fallback)) => {
                fallback.as_bytes().clone_into(&mut self.path);
                self.find_path()
            }
            (found, _) => found,
        }
    }

    fn find_path(&mut self) -> Option<Result<Arc<Resource>, u16>> {
        self.path_info.clear();
        let indexes: &[&str] = match self.shared.config.app {
            PhpHandler::Render if self.path.ends_with(b".php") => return None,
            PhpHandler::None | PhpHandler::Render => &["index.html"],
            PhpHandler::Php(_) => {
                if let Some(at) = self.path.windows(5).position(|window| window == b".php/") {
                    self.path_info.extend(self.path.drain(at + 4..));
                }
                &["index.html", "index.php"]
            }
        };
        let found = if self.path.ends_with(b"/") { self.find_index(indexes) } else { self.finder.find(&self.path) };
        Some(match found.as_deref() {
            Ok(Resource::Folder) if !self.path_info.is_empty() => Err(404),
            _ => found,
        })
    }

    fn find_index(&mut self, names: &[&str]) -> Result<Arc<Resource>, u16> {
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
