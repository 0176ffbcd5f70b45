use super::*;

/// Seconds after the start of 2026.
fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_767_225_600 + seconds).unwrap()
}

fn with_url<T>(url: &str, act: impl FnOnce(&RequestUrl) -> T) -> T {
    let (scheme, rest) = url.split_once("://").unwrap();
    let (host, path) = rest.split_at(rest.find('/').unwrap());
    act(&RequestUrl::of(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n").as_bytes(), scheme == "https"))
}

fn jar(url: &str, headers: &[&str]) -> CookieJar {
    let mut jar = CookieJar::default();
    with_url(url, |url| headers.iter().for_each(|header| jar.set(header.as_bytes(), url, at(0))));
    jar
}

fn sent(jar: &CookieJar, url: &str, seconds: i64) -> String {
    let mut header = Vec::new();
    with_url(url, |url| jar.add_to(&mut header, url, at(seconds)));
    String::from_utf8(header).unwrap()
}

fn sent_back(url: &str, headers: &[&str]) -> String {
    sent(&jar(url, headers), url, 0)
}

#[test]
fn cookies_keep_to_their_paths_and_their_order() {
    let headers = ["a=1; Path=/", "b=2", "c=3; path = /shop/ ", "d=4; Path=/x; Path=x", "e=5; Path=/", "a=6; Path=/"];
    let jar = jar("http://h/shop/login?next=/a/b", &headers);
    assert_eq!(sent(&jar, "http://h/shop/cart", 0), "c=3; b=2; d=4; a=6; e=5");
    assert_eq!(sent(&jar, "http://h/shop?a", 0), "b=2; d=4; a=6; e=5");
    assert_eq!(sent(&jar, "http://h/shopping", 0), "a=6; e=5");
    assert_eq!(sent_back("http://h/", &["a=1", "b=2", "a=; Max-Age=0", "a=3"]), "b=2; a=3");
}

#[test]
fn a_date_is_read_in_any_spelling_that_browsers_read() {
    for (text, expected) in [
        ("Sun, 06 Nov 1994 08:49:37 GMT", "1994-11-06T08:49:37Z"),
        ("Monday, 6-NOV-94 8:49:37 +0200", "1994-11-06T08:49:37Z"),
        ("Sun Nov  6 08:49:37 1994", "1994-11-06T08:49:37Z"),
        ("\"1994 November 6th 08:49:37.5\"", "1994-11-06T08:49:37Z"),
        ("Wed, 31 Dec 1969 23:59:59 UTC", "1969-12-31T23:59:59Z"),
        ("01/Jan/69 00:00:00", "2069-01-01T00:00:00Z"),
        ("Mon, 01 Jan 0001 00:00:00 GMT", "2001-01-01T00:00:00Z"),
    ] {
        assert_eq!(date::parse(text.as_bytes()), Some(expected.parse().unwrap()), "{text}");
    }
    assert_eq!(date::parse(b"Fri, 31 Dec 9999 23:59:59 GMT"), Some(Timestamp::MAX));
    for text in
        ["0", "-1", "01 Jan 1970", "1970-01-01T00:00:00Z", "30 Feb 2000 0:0:0", "1 Jan 1600 0:0:0", "1 Jan 70 24:0:0"]
    {
        assert_eq!(date::parse(text.as_bytes()), None, "{text}");
    }
}

#[test]
fn a_cookie_expires_during_a_visit_and_max_age_decides() {
    let headers = [
        "a=1; Max-Age=5",
        "b=1; Expires=1 Jan 2026 00:00:10",
        "c=1; Max-Age=99999999999999999999999; Expires=1 Jan 1970 00:00:00",
        "d=1; Expires=1 Jan 2099 00:00:00; Max-Age=-99999999999999999999999",
        "e=1; Max-Age=0; Max-Age=+5; Max-Age=",
        "f=1; Max-Age=1.5; Expires=never",
        "g=1; Max-Age=1",
        "g=2",
    ];
    let jar = jar("http://h/", &headers);
    let later = [4, 5, 10].map(|seconds| sent(&jar, "http://h/", seconds));
    assert_eq!(later, ["a=1; b=1; c=1; f=1; g=2", "b=1; c=1; f=1; g=2", "c=1; f=1; g=2"]);
}

#[test]
fn cookies_keep_to_their_domains() {
    let headers =
        ["a=1", "a=2; Domain=.Shop.test", "b=1; Domain=other.test", "c=1; Domain=test", "d=1; Domain=hop.test"];
    let jar = jar("http://www.shop.test:8080/", &headers);
    let hosts = ["WWW.shop.test", "api.shop.test", "a.www.shop.test", "myshop.test", "other.test"];
    assert_eq!(hosts.map(|host| sent(&jar, &format!("http://{host}/"), 0)), ["a=1; a=2", "a=2", "a=2", "", ""]);
    assert_eq!(sent_back("http://10.0.0.1/", &["a=1; Domain=10.0.0.1", "b=1; Domain=0.0.1"]), "a=1");
    assert_eq!(sent_back("http://localhost:80/", &["a=1; Domain=localhost", "b=1; Domain="]), "a=1; b=1");
}

#[test]
fn secure_cookies_need_https_or_loopback() {
    let headers = ["a=1; Secure", "b=1; SameSite=None", "c=1; secure; SameSite=None", "d=1; SameSite=Strict; HttpOnly"];
    for url in ["https://shop.test/", "http://127.0.0.1:80/", "http://[::1]:80/", "http://app.localhost/"] {
        assert_eq!(sent_back(url, &headers), "a=1; c=1; d=1", "{url}");
    }
    assert_eq!(sent_back("http://shop.test/", &headers), "d=1");
    assert_eq!(sent(&jar("https://shop.test/", &headers), "http://shop.test/", 0), "d=1");
    assert!(RequestUrl::of(b"GET / HTTP/1.1\r\nHost: h\r\nX-Forwarded-Proto: https\r\n\r\n", false).is_secure());

    let prefixed = [
        "__Secure-a=1",
        "__Secure-b=1; Secure",
        "__host-c=1; Secure",
        "__Host-d=1; Secure; Path=/; Domain=shop.test",
        "__Host-e=1; Secure; Path=/",
        "=__Host-f=1; Secure; Path=/",
    ];
    assert_eq!(sent_back("https://shop.test/", &prefixed), "__Secure-b=1; __Host-e=1");
}

#[test]
fn odd_cookies_are_taken_or_ignored_as_browsers_do() {
    assert_eq!(
        sent_back("http://h/", &["alone", " a = \"b=\tc\" ", "e=", "f=\u{1}", "=", ""]),
        "alone; a=\"b=\tc\"; e="
    );
    let (fits, long) = (format!("a={}", "x".repeat(4095)), "x".repeat(4096));
    assert_eq!(sent_back("http://h/", &[&format!("{fits}; Path=/{long}"), &format!("b={long}")]), fits);
}

#[test]
fn a_full_jar_drops_the_cookie_that_was_set_longest_ago() {
    let mut jar = CookieJar::default();
    for number in 0..1000 {
        for header in [format!("c{number}=1"), "session=1".to_owned()] {
            with_url("http://h/", |url| jar.set(header.as_bytes(), url, at(number)));
        }
    }
    let header = sent(&jar, "http://h/", 0);
    assert!(header.starts_with("session=1; c821=1; ") && header.ends_with("; c999=1"), "{header}");
}

#[test]
fn a_recorded_cookie_gives_way_to_one_that_the_server_set_or_deleted() {
    let (jar, mut header) = (jar("http://h/", &["a=new", "b=; Max-Age=0", "c=new; Path=/x"]), Vec::new());
    with_url("http://h/", |url| jar.add_unreplaced(&mut header, b"a=old; b=old;c=old", url));
    assert_eq!(header, b"c=old");
}
