//! What the names of fields mean: nginx's variables, the keys of JSON logs, and W3C's identifiers.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::entry::{EntryField, EntrySlot};

/// The names for each slot, best first. They are compared by their letters and digits, ignoring case.
const SLOTS: [(EntrySlot, &str); 16] = [
    (
        EntrySlot::Time,
        "msec startutc startlocal starttime starttimestamp edgestarttimestamp requesttimeepoch timeiso8601 timelocal \
         timestampms ts timestamp time datetime localtime gmttime timeutc xtimestampunix eventtime timegenerated \
         edgeendtimestamp startedat asctime realtimetimestamp",
    ),
    (EntrySlot::Date, "date datelocal dateutc"),
    (
        EntrySlot::Client,
        "clientip clienthost proxyprotocoladdr originalip remoteaddr remoteip cip csip clientaddr clientaddress \
         clientipaddress remoteaddress downstreamremoteaddress downstreamremoteaddresswithoutport \
         downstreamdirectremoteaddress networkclientip sourceip sourceaddress srcip networkpeeraddress netpeerip \
         netsockpeeraddr peeraddress idorigh client ip ipaddress remote remotehost cdns",
    ),
    (EntrySlot::Connection, "connection remoteport clientport clientsrcport cport sourceport idorigp"),
    (EntrySlot::Method, "requestmethod clientrequestmethod method csmethod httpmethod reqmethod verb"),
    (
        EntrySlot::Host,
        "httphost xhostheader requesthost clientrequesthost cshost csurihost xhost host vhost authority urldomain \
         reqhost servername",
    ),
    (EntrySlot::RequestLine, "request requestline csrequestline httprequest"),
    (
        EntrySlot::Target,
        "originalrequesturiwithargs requesturi clientrequesturi requesturl csuri curi xenvoyoriginpath",
    ),
    (EntrySlot::Url, "originalurl urloriginal urlfull csurl fullpath httptarget url"),
    (
        EntrySlot::Path,
        "requestpath clientrequestpath csuristem csuripath curistem uristem uripath uri path urlpath reqpath \
         urldetailspath documenturi",
    ),
    (
        EntrySlot::Query,
        "querystring rawquery query csuriquery curiquery uriquery urlquery urlrawquery requestquery requestquerystring \
         querystr qs queryparams queryparameters querystringparameters urldetailsquerystring",
    ),
    (EntrySlot::RewrittenQuery, "args"),
    (
        EntrySlot::Status,
        "status downstreamstatus edgeresponsestatus scstatus statuscode responsestatus responsestatuscode \
         responsecode httpstatus code response",
    ),
    (
        EntrySlot::Size,
        "bodybytessent downstreamcontentsize edgeresponsebodybytes responsebodybytes responsebodysize \
         responsebodylen responsecontentlength bodybytes size responsesize responsebytes responselength bytessent \
         sentbytes bytesout byteswritten networkbyteswritten edgeresponsebytes scbytes totalbytes bytes length",
    ),
    (EntrySlot::BodyLength, "contentlength"),
    (EntrySlot::Body, "requestbody requestbodycontent"),
];

const HEADERS: [(&str, &str); 9] = [
    ("User-Agent", "useragent ua agent useragentoriginal clientrequestuseragent csuseragent cagent"),
    ("Referer", "referer referrer httpreferrer clientrequestreferer csreferer csreferrer"),
    ("Cookie", "cscookie"),
    ("X-Forwarded-For", "xforwardedfor forwardedfor xff proxyaddxforwardedfor"),
    ("X-Real-IP", "xrealip realip"),
    ("CF-Connecting-IP", "cfconnectingip"),
    ("True-Client-IP", "trueclientip"),
    ("Content-Type", "contenttype"),
    ("Content-Length", "requestcontentlength"),
];

/// Names after `http_` that are not headers, although nginx's header variables start that way.
const NOT_HEADERS: [&str; 5] = ["version", "protocol", "scheme", "route", "flavor"];

static FIELDS: LazyLock<HashMap<&[u8], EntryField>> = LazyLock::new(|| {
    let each = |names: &'static str| names.split(' ').map(str::as_bytes);
    let mut fields = HashMap::new();
    for (slot, names) in SLOTS {
        fields.extend(each(names).zip(0..).map(|(name, rank)| (name, EntryField::Ranked(slot, rank))));
    }
    for (header, names) in HEADERS {
        fields.extend(each(names).map(|name| (name, EntryField::Header(header.as_bytes().into()))));
    }
    fields
});

/// A name's letters and digits, in lower case.
pub fn normalise(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase)
}

/// The meaning of a name that has already been through [`normalise`].
pub fn known(name: &[u8]) -> Option<EntryField> {
    FIELDS.get(name).cloned()
}

fn lookup(name: &[u8]) -> Option<EntryField> {
    known(&normalise(name).collect::<Vec<_>>())
}

/// The meaning of a name as a log writes it.
pub fn field(name: &[u8]) -> Option<EntryField> {
    if let Some(name) = w3c_header(name) {
        // CloudFront has its own name here, and the site's in x-host-header.
        let is_host = name.eq_ignore_ascii_case(b"host");
        return Some(if is_host { EntryField::fallback(EntrySlot::Host) } else { header(name) });
    }
    // nginx has two names for one variable.
    lookup(if name == b"query_string" { b"args" } else { name }).or_else(|| match name.strip_prefix(b"http_") {
        Some(rest) if NOT_HEADERS.iter().any(|known| known.as_bytes() == rest) => None,
        // `http_status_code` is no header, but `http_date` and `http_connection` are.
        Some(rest) => lookup(rest)
            .filter(|field| {
                !matches!(
                    field.slot(),
                    None | Some(EntrySlot::Date | EntrySlot::Time | EntrySlot::Connection | EntrySlot::BodyLength)
                )
            })
            .or_else(|| Some(EntryField::Header(header_of_variable(rest).into()))),
        // Traefik logs headers as `request_User-Agent`.
        None => name
            .strip_prefix(b"request_")
            .filter(|rest| rest.first().is_some_and(u8::is_ascii_uppercase))
            .map(EntryField::header),
    })
}

/// A header by its name, or by another spelling of it such as `user_agent` or `Referrer`.
pub fn header(name: &[u8]) -> EntryField {
    let is_respelled = name.contains(&b'_') || name.eq_ignore_ascii_case(b"referrer");
    let usual = is_respelled.then(|| lookup(name)).flatten();
    usual.filter(|field| field.slot().is_none()).unwrap_or_else(|| EntryField::header(name))
}

/// `cs(Cookie)` gives `Cookie`.
fn w3c_header(name: &[u8]) -> Option<&[u8]> {
    let (start, rest) = name.split_at_checked(3)?;
    rest.strip_suffix(b")").filter(|_| start.eq_ignore_ascii_case(b"cs("))
}

/// `user_agent` gives `User-Agent`.
fn header_of_variable(variable: &[u8]) -> Vec<u8> {
    let mut words: Vec<_> = variable.split(|&byte| byte == b'_').map(<[u8]>::to_vec).collect();
    words.iter_mut().filter_map(|word| word.first_mut()).for_each(u8::make_ascii_uppercase);
    words.join(&b'-')
}
