//! What the names of fields mean: nginx's variables, the keys of JSON logs, and W3C's identifiers.

use crate::entry::{Field, Slot};

/// The better source of each comes first. Case, `_` and `-` do not count.
const SLOTS: [(Slot, &[&str]); 13] = [
    (
        Slot::Time,
        &[
            "msec",
            "startutc",
            "startlocal",
            "starttime",
            "timeiso8601",
            "timelocal",
            "ts",
            "@timestamp",
            "timestamp",
            "time",
            "datetime",
        ],
    ),
    (Slot::Date, &["date"]),
    (
        Slot::Client,
        &[
            "clientip",
            "clienthost",
            "remoteaddr",
            "remoteip",
            "cip",
            "clientaddr",
            "remoteaddress",
            "client",
            "ip",
            "remotehost",
        ],
    ),
    (Slot::Connection, &["connection", "remoteport", "clientport", "cport"]),
    (Slot::Method, &["requestmethod", "method", "csmethod", "httpmethod", "verb"]),
    (Slot::Host, &["httphost", "xhostheader", "requesthost", "cshost", "host", "vhost", "authority", "servername"]),
    (Slot::RequestLine, &["request", "requestline"]),
    (Slot::Target, &["requesturi", "requesturl", "csuri"]),
    (Slot::Path, &["requestpath", "csuristem", "uri", "path", "url", "documenturi"]),
    (Slot::Query, &["args", "querystring", "query", "csuriquery", "requestquery"]),
    (
        Slot::Status,
        &["status", "downstreamstatus", "scstatus", "statuscode", "responsestatus", "responsecode", "httpstatus"],
    ),
    (
        Slot::Size,
        &[
            "bodybytessent",
            "downstreamcontentsize",
            "bodybytes",
            "size",
            "responsesize",
            "bytessent",
            "scbytes",
            "bytes",
            "length",
        ],
    ),
    (Slot::Body, &["requestbody"]),
];

const HEADERS: [(&str, &[&str]); 4] = [
    ("User-Agent", &["useragent", "ua", "agent"]),
    ("Referer", &["referer", "referrer", "httpreferrer"]),
    ("X-Forwarded-For", &["xforwardedfor", "forwardedfor", "xff"]),
    ("Content-Type", &["contenttype"]),
];

/// Keys that begin as nginx's variables for headers do, and are none.
const NO_HEADERS: [&str; 3] = ["httpversion", "httpprotocol", "httpscheme"];
const MOST_NAME_BYTES: usize = 64;

pub fn field(name: &[u8]) -> Option<Field> {
    let (mut room, mut length) = ([0; MOST_NAME_BYTES], 0);
    for byte in name.iter().filter(|byte| !matches!(byte, b'_' | b'-')) {
        *room.get_mut(length)? = byte.to_ascii_lowercase();
        length += 1;
    }
    let rank = |names: &[&str]| names.iter().position(|known| known.as_bytes() == &room[..length]);
    if let Some((slot, rank)) = SLOTS.iter().find_map(|(slot, names)| Some((*slot, rank(names)?))) {
        return Some(Field::Ranked(slot, rank));
    } else if let Some((header, _)) = HEADERS.iter().find(|(_, names)| rank(names).is_some()) {
        return Some(Field::Header(header.as_bytes().into()));
    } else if let Some(variable) = name.strip_prefix(b"http_").filter(|_| rank(&NO_HEADERS).is_none()) {
        return Some(Field::Header(header_of_variable(variable).into()));
    }
    let traefik = name.strip_prefix(b"request_").filter(|rest| rest.first().is_some_and(u8::is_ascii_uppercase));
    match traefik.or_else(|| name.strip_prefix(b"cs(")?.strip_suffix(b")"))? {
        // CloudFront has its own name here, and the site's in x-host-header.
        b"Host" => Some(Field::Ranked(Slot::Host, usize::MAX)),
        header => Some(Field::header(header)),
    }
}

/// `user_agent` gives `User-Agent`.
fn header_of_variable(variable: &[u8]) -> Vec<u8> {
    let mut words: Vec<_> = variable.split(|&byte| byte == b'_').map(<[u8]>::to_vec).collect();
    words.iter_mut().filter_map(|word| word.first_mut()).for_each(u8::make_ascii_uppercase);
    words.join(&b'-')
}
