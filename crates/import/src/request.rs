//! A request between its source format and the workload file. Any of its texts may hold marks.

use crate::url::Url;

pub const FORM: &str = "application/x-www-form-urlencoded";
pub const JSON: &str = "application/json";

#[derive(Default)]
pub struct Request {
    /// What its class is named after. If it is empty, the path is used.
    pub title: String,
    pub comments: Vec<String>,
    pub method: String,
    pub host: String,
    /// The path and the query, percent-encoded.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Body,
    pub follows_redirects: bool,
    /// The status that is ok, if that is not 2xx.
    pub status: Option<u64>,
    pub captures: Vec<(String, Capture)>,
    pub think_ms: Option<i64>,
    /// Whether it is a file that the page before it loads.
    pub is_embedded: bool,
}

#[derive(Default)]
pub enum Body {
    #[default]
    None,
    Text(String),
    File(String),
    Multipart(Vec<(String, Part)>),
}

impl Body {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::None => true,
            Self::Multipart(parts) => parts.is_empty(),
            Self::Text(_) | Self::File(_) => false,
        }
    }
}

pub enum Part {
    Text(String),
    File {
        path: String,
        filename: Option<String>,
        content_type: Option<String>,
    },
    /// A file whose content the input does not have.
    MissingFile,
}

#[derive(Clone)]
pub struct Capture {
    /// `json`, `regex`, `cookie` or `header`.
    pub kind: &'static str,
    pub argument: String,
    /// Which of several matches, counted from 0.
    pub pick: usize,
    pub decode: Option<&'static str>,
}

impl Request {
    pub fn new(method: &str, url: Url, headers: Vec<(String, String)>) -> Self {
        let method = method.trim().to_ascii_uppercase();
        let mut request = Self { method, host: url.host, target: url.target, headers, ..Self::default() };
        if let Some(user_info) = url.user_info {
            request.log_in_as(&user_info);
        }
        request
    }

    /// The pair is not encoded, since it only tells one credential from another before it is replaced.
    pub fn log_in_as(&mut self, user_and_password: &str) {
        self.default_header("Authorization", &format!("Basic :{user_and_password}"));
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Adds a header unless there is one of that name.
    pub fn default_header(&mut self, name: &str, value: &str) {
        if self.header(name).is_none() {
            self.headers.push((name.to_owned(), value.to_owned()));
        }
    }

    pub fn set_body(&mut self, text: String, default_type: &str) {
        if !text.is_empty() {
            self.default_header("Content-Type", default_type);
            self.body = Body::Text(text);
        }
    }

    pub fn media_type(&self) -> String {
        self.header("content-type").and_then(|value| value.split(';').next()).unwrap_or_default().trim().to_lowercase()
    }

    /// How a summary names it. The query and long segments are left out, since they may be secret.
    pub fn label(&self) -> String {
        let segments = self.target.split(['?', ';']).next().unwrap_or_default().split('/');
        let shown = segments.map(|segment| if segment.len() > 24 { "..." } else { segment });
        format!("{} {}", self.method, shown.collect::<Vec<_>>().join("/"))
    }

    pub fn size(&self) -> usize {
        let body = match &self.body {
            Body::None => 0,
            Body::Text(text) | Body::File(text) => text.len(),
            Body::Multipart(parts) => parts
                .iter()
                .map(|(name, part)| name.len() + if let Part::Text(text) = part { text.len() } else { 0 })
                .sum(),
        };
        body + self.target.len() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
    }

    /// Turns a recorded multipart body into its fields, so that they can be edited and their values replaced.
    pub fn split_multipart(&mut self) {
        let boundary = self.header("content-type").and_then(|value| value.split_once("boundary="));
        let (Some((_, boundary)), Body::Text(text)) = (boundary, &self.body) else { return };
        let delimiter = format!("--{}", boundary.split(';').next().unwrap_or_default().trim_matches('"'));
        let part = |part: &str| {
            let (head, content) = part.split_once("\r\n\r\n").or_else(|| part.split_once("\n\n"))?;
            let name = head.split_once(" name=\"")?.1.split('"').next()?.to_owned();
            let content = content.strip_suffix("\r\n").or(content.strip_suffix('\n')).unwrap_or(content);
            Some((name, if head.contains("filename=") { Part::MissingFile } else { Part::Text(content.to_owned()) }))
        };
        let parts: Vec<_> = text.split(&delimiter).filter_map(part).collect();
        if !parts.is_empty() && self.media_type() == "multipart/form-data" {
            self.body = Body::Multipart(parts);
        }
    }
}

pub fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}
