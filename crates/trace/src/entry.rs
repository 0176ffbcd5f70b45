//! A request that is gathered field by field, for the layouts that name their fields.

use std::borrow::Cow;
use std::net::SocketAddr;

use corewise_model::trace::Skip;

use crate::text::{count, method_and_target, stated, status, word};
use crate::time::{self, Stamp};
use crate::{Parts, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Time,
    /// Beside a time that is only that of the day.
    Date,
    Fraction,
    /// It may have its port.
    Client,
    Connection,
    Method,
    Host,
    RequestLine,
    Target,
    /// It stands for the target, with the query, where there is no other.
    Path,
    Query,
    Status,
    Size,
    Body,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Field {
    /// Of two values for one slot, that of the lower rank counts.
    Ranked(Slot, usize),
    Header(Cow<'static, [u8]>),
}

impl Field {
    pub fn header(name: &[u8]) -> Self {
        if name.eq_ignore_ascii_case(b"host") { Slot::Host.into() } else { Self::Header(name.to_vec().into()) }
    }

    pub fn slot(&self) -> Option<Slot> {
        if let Self::Ranked(slot, _) = self { Some(*slot) } else { None }
    }
}

impl From<Slot> for Field {
    fn from(slot: Slot) -> Self {
        Self::Ranked(slot, 0)
    }
}

type Text<'a> = Cow<'a, [u8]>;

#[derive(Default)]
pub(crate) struct Entry<'a> {
    /// For a reader that has parsed the time itself.
    pub time: Option<Stamp>,
    slots: [Option<(usize, Text<'a>)>; Slot::Body as usize + 1],
    headers: Vec<(Text<'a>, Text<'a>)>,
}

impl<'a> Entry<'a> {
    /// An empty value or `-` sets nothing.
    pub fn set(&mut self, field: impl Into<Field>, value: impl Into<Text<'a>>) {
        let value = value.into();
        match field.into() {
            _ if stated(&value).is_none() => {}
            Field::Ranked(slot, rank) => {
                let held = &mut self.slots[slot as usize];
                if held.as_ref().is_none_or(|(best, _)| rank < *best) {
                    *held = Some((rank, value));
                }
            }
            Field::Header(name) => self.add_header(name, value),
        }
    }

    /// HTTP/2 sends each cookie by itself, and HTTP/1.1 wants them in one header.
    fn add_header(&mut self, name: Text<'a>, value: Text<'a>) {
        let is_cookie = |name: &[u8]| name.eq_ignore_ascii_case(b"cookie");
        match is_cookie(&name).then(|| self.headers.iter_mut().find(|(name, _)| is_cookie(name))).flatten() {
            Some((_, cookies)) => cookies.to_mut().extend(b"; ".iter().chain(&*value)),
            None => self.headers.push((name, value)),
        }
    }

    pub fn get(&self, slot: Slot) -> Option<&[u8]> {
        self.slots[slot as usize].as_ref().map(|(_, value)| &**value)
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.headers.iter().any(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// A request with no stated method is a GET.
    pub fn finish(&self) -> Result<Record, Skip> {
        let (time, precision) = self.stamp().ok_or(Skip::BadTime)?;
        let (method, target) = self.method_and_target();
        let (client, port) = without_port(self.get(Slot::Client).unwrap_or_default());
        // The last field of a format string takes in whatever else the line has.
        let first_word = |slot| self.get(slot).map(|mut value| word(&mut value));
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let parts = Parts {
            time,
            client,
            connection: first_word(Slot::Connection).and_then(count).or(port),
            method,
            host: self.get(Slot::Host).unwrap_or_default(),
            target: &target,
            headers: &headers,
            body: self.get(Slot::Body).unwrap_or_default(),
            status: first_word(Slot::Status).and_then(status),
            size: first_word(Slot::Size).and_then(count),
        };
        Record::new(parts.with_forwarded_client()).map(|record| record.known_to(precision))
    }

    fn stamp(&self) -> Option<Stamp> {
        let (clock, date) = (self.get(Slot::Time), self.get(Slot::Date));
        let dated =
            || time::parse(&clock.map_or(date?.to_vec(), |clock| [date.unwrap_or_default(), clock].join(&b'T')));
        let stamp = self.time.or_else(|| clock.and_then(time::parse)).or_else(dated)?;
        self.get(Slot::Fraction).map_or(Some(stamp), |digits| time::with_fraction(stamp.0, digits))
    }

    fn method_and_target(&self) -> (&[u8], Text<'_>) {
        let method = self.get(Slot::Method).unwrap_or(b"GET").trim_ascii();
        let line = self.get(Slot::RequestLine);
        if let Some((method, target)) = line.filter(|line| line.contains(&b' ')).map(method_and_target) {
            return (method, target.into());
        }
        // Some logs call the target the request.
        let target = self.get(Slot::Target).or(line.filter(|line| line.starts_with(b"/")));
        let target = match (target, self.get(Slot::Path).unwrap_or_default(), self.get(Slot::Query)) {
            (Some(target), ..) => target.into(),
            (None, path, Some(query)) if !path.is_empty() && !path.contains(&b'?') => {
                [path, query.strip_prefix(b"?").unwrap_or(query)].join(&b'?').into()
            }
            (None, path, _) => path.into(),
        };
        (method, target)
    }
}

fn without_port(client: &[u8]) -> (&[u8], Option<u64>) {
    let socket = str::from_utf8(client).ok().and_then(|text| text.parse::<SocketAddr>().ok());
    match (socket, memchr::memrchr(b':', client)) {
        (Some(socket), Some(colon)) => {
            let brackets = usize::from(socket.is_ipv6());
            (&client[brackets..colon - brackets], Some(socket.port().into()))
        }
        _ => (client, None),
    }
}
