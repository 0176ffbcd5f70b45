//! The CGI variables that tell a script about its request (RFC 3875).

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use corewise_http::fastcgi::ParamsWriter;
use corewise_http::request::Request;
use socket2::SockRef;

use crate::client::ClientSocket;

/// Headers that are not passed to the script. The body arrives decoded and with its own length, and `Proxy` would
/// become `HTTP_PROXY`, which libraries take for their outgoing proxy (httpoxy).
const WITHHELD_HEADERS: [&str; 4] = ["HTTP_CONTENT_LENGTH", "HTTP_TRANSFER_ENCODING", "HTTP_EXPECT", "HTTP_PROXY"];

pub struct CgiScript<'a> {
    pub root: &'a Path,
    pub file: &'a Path,
    /// The script's URL path.
    pub name: &'a [u8],
    pub path_info: &'a [u8],
    pub query: Option<&'a str>,
}

pub fn write(
    script: &CgiScript,
    request: &Request,
    content_length: Option<u64>,
    client: &ClientSocket,
    out: &mut Vec<u8>,
) {
    let mut params = ParamsWriter::new(out);
    params.variable("GATEWAY_INTERFACE", "CGI/1.1");
    params.variable("SERVER_SOFTWARE", "corewise");
    params.variable("SERVER_PROTOCOL", request.version.name());
    params.variable("REQUEST_SCHEME", "http");
    params.variable("REQUEST_METHOD", request.method);
    params.variable("REQUEST_URI", request.target);
    params.variable("QUERY_STRING", script.query.unwrap_or_default());
    params.variable("DOCUMENT_ROOT", script.root.as_os_str().as_bytes());
    params.variable("SCRIPT_FILENAME", script.file.as_os_str().as_bytes());
    params.variable("SCRIPT_NAME", script.name);
    if !script.path_info.is_empty() {
        params.variable("PATH_INFO", script.path_info);
    }
    if let Some(length) = content_length {
        params.variable("CONTENT_LENGTH", length.to_string());
    }
    if let Some(kind) = request.header("content-type") {
        params.variable("CONTENT_TYPE", kind);
    }
    if let Some(peer) = client.peer {
        params.variable("REMOTE_ADDR", peer.ip().to_canonical().to_string());
        params.variable("REMOTE_PORT", peer.port().to_string());
    }
    if let Some(local) = SockRef::from(&client.socket).local_addr().ok().and_then(|address| address.as_socket()) {
        let address = local.ip().to_canonical().to_string();
        params.variable("SERVER_NAME", request.header("host").map_or(address.as_bytes(), without_port));
        params.variable("SERVER_ADDR", address);
        params.variable("SERVER_PORT", local.port().to_string());
    }
    headers(request).iter().for_each(|(name, value)| params.variable(name, value));
    params.end();
}

fn without_port(host: &[u8]) -> &[u8] {
    host.iter().rposition(|&byte| byte == b':').filter(|_| !host.ends_with(b"]")).map_or(host, |colon| &host[..colon])
}

/// The `HTTP_*` variables. Repeated headers are joined. A name with anything but letters, digits and dashes is dropped,
/// because `X_User` could pass for an `X-User` set by a trusted proxy.
fn headers(request: &Request) -> BTreeMap<String, Vec<u8>> {
    let mut variables = BTreeMap::<String, Vec<u8>>::new();
    for header in request.headers {
        let name = format!("HTTP_{}", header.name.to_ascii_uppercase().replace('-', "_"));
        if header.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !WITHHELD_HEADERS.contains(&&*name)
        {
            let separator = if name == "HTTP_COOKIE" { b"; " } else { b", " };
            variables.entry(name).and_modify(|value| value.extend(separator)).or_default().extend(header.value);
        }
    }
    variables
}
