//! Reads one entry of a HAR file.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::json::Lenient;
use crate::placeholders::literal;
use crate::request::{Body, FORM, Part, Request};
use crate::url::{Url, decode, encode_form};

const STATIC_TYPES: [&str; 7] = ["image", "css", "javascript", "font", "audio/", "video/", "wasm"];
const STATIC_RESOURCES: [&str; 6] = ["image", "stylesheet", "script", "font", "media", "manifest"];
const STATIC_EXTENSIONS: &str = "css js mjs png jpg jpeg gif svg webp avif ico woff woff2 ttf";

pub struct Entry<'a> {
    pub request: Request,
    pub response: Response<'a>,
    pub start_ms: i64,
    pub end_ms: i64,
    pub is_cached: bool,
    /// Whether it had a body that was not saved.
    pub lacks_body: bool,
    /// Whether it is a file such as an image or a script, which a page loads by itself.
    pub is_static: bool,
}

#[derive(Clone, Copy)]
pub struct Response<'a>(&'a Value);

impl<'a> Response<'a> {
    pub fn status(self) -> u64 {
        self.0["status"].spelling().parse::<f64>().map_or(0, |status| status as u64)
    }

    pub fn media_type(self) -> &'a str {
        self.0["content"]["mimeType"].text()
    }

    pub fn headers(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        pairs(&self.0["headers"])
    }

    /// The cookies that it sets. Firefox joins several `Set-Cookie` headers with line breaks.
    pub fn cookies(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let headers = self.headers().filter(|(name, _)| name.eq_ignore_ascii_case("set-cookie"));
        let set =
            headers.flat_map(|(_, value)| value.lines()).filter_map(|line| line.split(';').next()?.split_once('='));
        pairs(&self.0["cookies"]).chain(set)
    }

    /// Whether it had HTML or JSON, in which captures are looked for, that was not saved.
    pub fn lacks_content(self) -> bool {
        let content = &self.0["content"];
        (200..300).contains(&self.status())
            && self.status() != 204
            && ["html", "json"].iter().any(|kind| self.media_type().contains(kind))
            && content["text"].text().is_empty()
            && content["size"] != 0
    }

    pub fn body(self) -> String {
        let content = &self.0["content"];
        match content["encoding"].text() {
            "base64" => {
                literal(&String::from_utf8_lossy(&BASE64_STANDARD.decode(content["text"].text()).unwrap_or_default()))
            }
            _ => content["text"].text().to_owned(),
        }
    }
}

fn pairs(list: &Value) -> impl Iterator<Item = (&str, &str)> {
    list.items().iter().map(|pair| (pair["name"].text(), pair["value"].text()))
}

impl<'a> Entry<'a> {
    /// `None` if it has no HTTP URL.
    pub fn parse(entry: &'a Value) -> Option<Self> {
        let (source, response) = (&entry["request"], Response(&entry["response"]));
        let url = source["url"].as_str().filter(|url| url.starts_with("http")).and_then(Url::parse)?;
        let headers = pairs(&source["headers"]).map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut request = Request::new(source["method"].text(), url, headers.collect());
        add_body(&source["postData"], &mut request);
        let extension = request.target.split('?').next()?.rsplit('.').next()?;
        let is_static = request.method == "GET"
            && request.header("authorization").is_none()
            && (STATIC_RESOURCES.contains(&entry["_resourceType"].text())
                || STATIC_TYPES.iter().any(|kind| response.media_type().contains(kind))
                || STATIC_EXTENSIONS.split(' ').any(|known| known == extension));
        let start_ms = entry["startedDateTime"].text().parse().map_or(0, jiff::Timestamp::as_millisecond);
        let end_ms = start_ms.saturating_add(entry["time"].as_f64().unwrap_or(0.0).max(0.0) as i64);
        // The GET after a redirect may be recorded with the size of the POST before it.
        let had_body = source["bodySize"].as_u64().is_some_and(|size| size > 0)
            && !["GET", "HEAD"].contains(&request.method.as_str());
        let lacks_body = had_body && request.body.is_empty();
        Some(Self {
            request,
            response,
            start_ms,
            end_ms,
            is_cached: entry["_fromCache"].is_string(),
            lacks_body,
            is_static,
        })
    }
}

fn add_body(data: &Value, request: &mut Request) {
    let media_type = data["mimeType"].text();
    if !data["text"].text().is_empty() {
        request.set_body(data["text"].text().to_owned(), media_type);
    } else if media_type.starts_with("multipart/") {
        let parts = data["params"].items().iter().map(|field| {
            let part =
                if field["fileName"].is_string() { Part::MissingFile } else { Part::Text(field["value"].spelling()) };
            (field["name"].spelling(), part)
        });
        request.body = Body::Multipart(parts.collect());
    } else {
        let fields: Vec<_> = pairs(&data["params"]).map(|(name, value)| (decode(name), decode(value))).collect();
        request.set_body(encode_form(&fields), FORM);
    }
}
