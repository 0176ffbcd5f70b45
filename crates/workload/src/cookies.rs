//! A visit's cookies. There is one server, so `Domain` and `Secure` are not looked at.

use std::time::SystemTime;

/// What RFC 6265 asks a browser to keep at least. A server cannot make a visitor hold more.
const MOST_COOKIES: usize = 50;
const MOST_BYTES: usize = 4096;

#[derive(Default)]
pub struct Jar(Vec<Cookie>);

struct Cookie {
    name: Box<[u8]>,
    path: Box<[u8]>,
    value: Vec<u8>,
}

impl Jar {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// About how much memory it takes, with what holds it.
    pub fn bytes(&self) -> usize {
        let texts = self.0.iter().map(|cookie| cookie.name.len() + cookie.path.len() + cookie.value.len());
        (self.0.capacity() + 1) * size_of::<Cookie>() + texts.sum::<usize>()
    }

    /// Takes a `Set-Cookie` header from the answer to a request for the path `asked`.
    pub fn set(&mut self, header: &[u8], asked: &[u8]) {
        let mut fields = header.split(|&byte| byte == b';').map(pair);
        let Some(Some((name, value))) = fields.next() else { return };
        if name.is_empty() || header.len() > MOST_BYTES || header.iter().any(u8::is_ascii_control) {
            return;
        }
        let attribute = |name: &str| {
            let mut named = fields.clone().flatten().filter(|(key, _)| key.eq_ignore_ascii_case(name.as_bytes()));
            str::from_utf8(named.next_back()?.1).ok()
        };
        let folder = &asked[..asked.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash.max(1))];
        let path = attribute("path").filter(|path| path.starts_with('/')).map_or(folder, str::as_bytes);
        let is_gone = match attribute("max-age").and_then(|age| age.parse::<i64>().ok()) {
            Some(age) => age <= 0,
            None => attribute("expires").is_some_and(is_past),
        };
        match (self.0.iter().position(|cookie| *cookie.name == *name && *cookie.path == *path), is_gone) {
            (Some(index), true) => drop(self.0.remove(index)),
            (Some(index), false) => value.clone_into(&mut self.0[index].value),
            (None, false) if self.0.len() < MOST_COOKIES => {
                let after = self.0.partition_point(|cookie| cookie.path.len() >= path.len());
                self.0.insert(after, Cookie { name: name.into(), path: path.into(), value: value.to_vec() });
            }
            (None, _) => {}
        }
    }

    /// The names and values that go with a request for the path `asked`, those of longer paths first.
    pub fn matching<'a>(&'a self, asked: &[u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let applies = |cookie: &&Cookie| {
            let rest = asked.strip_prefix(&*cookie.path);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/") || cookie.path.ends_with(b"/"))
        };
        self.0.iter().filter(applies).map(|cookie| (&*cookie.name, &*cookie.value))
    }
}

fn pair(field: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = field.iter().position(|&byte| byte == b'=')?;
    Some((field[..at].trim_ascii(), field[at + 1..].trim_ascii()))
}

fn is_past(date: &str) -> bool {
    // Cookies have their own old form of a date, with dashes and a long year.
    let time = httpdate::parse_http_date(date).or_else(|_| httpdate::parse_http_date(&date.replace('-', " ")));
    time.is_ok_and(|time| time < SystemTime::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(jar: &Jar, path: &str) -> String {
        let pairs: Vec<_> = jar.matching(path.as_bytes()).map(|(name, value)| [name, value].join(&b'=')).collect();
        String::from_utf8(pairs.join(&b' ')).unwrap()
    }

    #[test]
    fn cookies_keep_to_their_paths_and_can_be_replaced_and_removed() {
        let mut jar = Jar::default();
        for header in ["a=1; Path=/", "b=2", "c=3; path=/", "d=4; Path=/", "a=5; Path=/; HttpOnly", "no value"] {
            jar.set(header.as_bytes(), b"/shop/login");
        }
        assert_eq!(sent(&jar, "/shop/cart"), "b=2 a=5 c=3 d=4");
        jar.set(b"c=; Max-Age=0", b"/logout");
        jar.set(b"d=; Expires=Thu, 01-Jan-1970 00:00:01 GMT", b"/logout");
        assert_eq!(sent(&jar, "/shopping"), "a=5");
    }

    #[test]
    fn a_server_cannot_fill_memory() {
        let mut jar = Jar::default();
        (0..1000).for_each(|number| jar.set(format!("c{number}=1").as_bytes(), b"/"));
        assert_eq!(jar.matching(b"/").count(), MOST_COOKIES);
    }
}
