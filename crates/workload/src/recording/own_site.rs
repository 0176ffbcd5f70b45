//! Separates the site that a HAR file is about from third parties, whose credentials must not reach the target.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use corewise_model::doubts::Doubt;
use corewise_trace::{Record, request_type};
use indexmap::IndexMap;

const MAX_HOSTS: usize = 10_000;
const MAX_NAMED: usize = 5;

/// The evidence that a host is the recorded site, the strongest kind first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SiteEvidence {
    /// The requests that its pages made.
    referrals: u64,
    /// Its responses that the browser showed as a page.
    pages: u64,
    /// Whether it gave something other than files, redirects and responses to writes.
    has_content: bool,
}

/// Collects the hosts of a browser's requests, in the order in which they first come.
#[derive(Default)]
pub struct HostCounter {
    requested: IndexMap<String, SiteEvidence>,
    /// Each host that the browser called the same site as a page's host, with that host.
    same_site: BTreeSet<(String, String)>,
}

impl HostCounter {
    pub fn note(&mut self, record: &Record) {
        if !record.is_from_browser() || self.requested.len() >= MAX_HOSTS {
            return;
        }
        let host = record.host().to_ascii_lowercase();
        let header = |name| record.header(name).unwrap_or_default();
        let is_served = record.method() == "GET" && matches!(record.status, None | Some(200..300 | 304));
        let is_page = match header("sec-fetch-dest") {
            b"" => header("accept").starts_with(b"text/html"),
            destination => destination == b"document",
        };
        let kind = request_type(record.target());
        let evidence = self.requested.entry(host.clone()).or_default();
        evidence.pages += u64::from(is_served && is_page);
        evidence.has_content |= is_served && (!kind.starts_with("*.") || kind.starts_with("*.htm"));
        let Some(page) = ["referer", "origin"].into_iter().find_map(|name| host_of(header(name))) else { return };
        if let Some(evidence) = self.requested.get_mut(&page) {
            evidence.referrals += 1;
        }
        if header("sec-fetch-site") == b"same-site" && self.same_site.len() < MAX_HOSTS {
            self.same_site.insert((host, page));
        }
    }

    /// Chooses the site: that of `target` if that host was recorded, and otherwise the one with the best evidence.
    pub fn choose(self, target: Option<&str>) -> OwnSite {
        let target = target.map(str::to_ascii_lowercase).unwrap_or_default();
        let without_port = target.rsplit_once(':').map_or(&target[..], |(name, _)| name);
        let named = [&target[..], without_port].into_iter().find(|host| self.requested.contains_key(*host));
        let likeliest = self.requested.iter().min_by_key(|(_, evidence)| Reverse(**evidence)).map(|(host, _)| host);
        let host = named.or(likeliest.map(String::as_str)).unwrap_or_default().to_owned();
        let domain = host.strip_prefix("www.").filter(|rest| rest.contains('.')).unwrap_or(&host);
        let is_within = |other: &str| other.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'));
        let mut own: BTreeSet<_> = self.requested.keys().filter(|other| is_within(other)).cloned().collect();
        let pairs = self.same_site.into_iter().filter(|(one, other)| is_within(one) || is_within(other));
        own.extend(pairs.flat_map(<[String; 2]>::from));
        let others = self.requested.into_keys().filter(|other| !own.contains(other)).collect();
        OwnSite { host, own, others }
    }
}

/// The host of a URL in the form that a [`Record`] uses, without the ports 80 and 443.
fn host_of(url: &[u8]) -> Option<String> {
    let host = str::from_utf8(url).ok()?.split_once("://")?.1.split(['/', '?', '#']).next()?;
    Some(host.trim_end_matches(":80").trim_end_matches(":443").to_ascii_lowercase())
}

pub struct OwnSite {
    host: String,
    own: BTreeSet<String>,
    others: Vec<String>,
}

impl OwnSite {
    /// Whether the request is for this site. Every request in a server's own log is.
    pub fn has(&self, record: &Record) -> bool {
        !record.is_from_browser() || self.own.contains(&record.host().to_ascii_lowercase())
    }

    /// The doubt that says that `count` requests to other sites were left out.
    pub fn doubt(&self, count: u64) -> Doubt {
        let more = (self.others.len() > MAX_NAMED).then(|| "…".to_owned());
        let others = self.others.iter().take(MAX_NAMED).cloned().chain(more).collect::<Vec<_>>().join(", ");
        Doubt::other_sites(count, &self.host, &others)
    }
}
