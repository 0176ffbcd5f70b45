//! Users' files: what they make corewise send, and how bad ones are refused.

use corewise_model::failure::FailureCause;
use corewise_model::load::Load;
use corewise_model::units::Count;
use corewise_workload::request::SharedRequestOptions;

use crate::rig::*;

const FROM_CSV: &str = "values.user = { csv = 'users.csv', order = 'in_turn' }\n[[request]]\n";

#[test]
fn the_examples_in_the_manual_are_read() {
    let examples: Vec<_> = include_str!("../../../../docs/reference/workloads.md").split("```toml").skip(1).collect();
    assert_eq!(examples.len(), 2);
    for example in examples {
        try_read("a.toml", example.split("```").next().unwrap().replace("TOKEN", "SECRET"), "name,password\na,b")
            .unwrap();
    }
}

#[test]
fn requests_follow_their_weights_and_their_checks() {
    let workload = read(
        "values.id = { range = [1, 3] }
         request = [{ path = '/{{id}}', weight = 3, contains = '/2' }, { path = '/new', class = 'b', status = 201 }]",
    );
    let sent = drive(&workload, ONE_CONNECTION, 20.0, |path| ok(path));
    for (path, fault) in [
        ("/1", Some(FailureCause::Content)),
        ("/2", None),
        ("/3", Some(FailureCause::Content)),
        ("/new", Some(FailureCause::Status)),
    ] {
        assert_near(share(&sent, |sent| sent.path() == path && sent.fault == fault), 0.25, 0.05);
    }
    assert!(drive(&workload, Load::OneOfEach, 1.0, |_| ok("")).iter().map(|sent| &sent.class).eq(["all", "b"]));
}

#[test]
fn a_request_has_one_host_and_the_length_of_its_body() {
    let mut workload =
        read("headers = { A = 1, B = 2 }\n[[request]]\npath = '/'\nbody = 'hi'\nheaders = { a = 3, Host = 'x' }");
    let headers = ["host: a", "User-Agent: b", "HOST:c", "b: 4"].map(|header| header.parse().unwrap()).to_vec();
    workload.template = SharedRequestOptions { headers, new_connection: true };
    assert_eq!(
        first(&workload, 1)[0].text,
        "POST / HTTP/1.1\r\nHost: c\r\nUser-Agent: b\r\na: 3\r\nb: 4\r\nConnection: close\r\nContent-Length: 2\r\n\r\nhi"
    );
}

#[test]
fn no_value_breaks_out_of_its_place() {
    let csv = "v,n\n\"a/?&=#;\"\"<\\\nX: é\",12";
    let send = |keys: &str| first(&try_read("a.toml", format!("{FROM_CSV}{keys}"), csv).unwrap(), 1).remove(0);
    let component = "a%2F%3F%26%3D%23%3B%22%3C%5C%0AX%3A%20%C3%A9";

    let sent = send("path = '/{{user.v}}?{{env.SECRET}}'\nheaders = { A = '{{env.SECRET}}', Cookie = 'c={{user.v}}' }");
    assert_eq!(sent.path(), format!("/{component}?a%26b%0D%0AX%3A%20y"));
    assert_eq!((sent.header("A"), sent.header("X")), (Some("a&b%0D%0AX: y"), None));
    assert_eq!(sent.header("Cookie"), Some("c=a/?&=#%3B\"<\\%0AX: é"));

    let body = |kind: &str, body: &str| {
        send(&format!("path = '/'\nheaders.content-type = '{kind}'\nbody = '{body}'")).body().to_owned()
    };
    assert_eq!(body("application/x-www-form-urlencoded", "a={{user.v}}"), format!("a={component}"));
    assert_eq!(body("text/xml", "<a>{{user.v}}</a>"), "<a>a/?&amp;=#;&quot;&lt;\\\nX: é</a>");
    let json = body("application/json; charset=utf-8", r#"["\"{{user.v}}", {{user.v}}, "{{user.n}}", {{user.n}}]"#);
    let value = "a/?&=#;\"<\\\nX: é";
    assert_eq!(json.parse::<serde_json::Value>().unwrap(), serde_json::json!([format!("\"{value}"), value, "12", 12]));
}

#[test]
fn a_csv_file_is_read_as_people_save_it() {
    for csv in [
        "name,city\nAnn,\"Rome, IT\"\nBo,Oslo\n",
        "\u{feff}name,city\r\n\r\nAnn,\"Rome, IT\"\r\n,\r\nBo , Oslo",
        "sep=;\nNAME;City\nAnn;Rome, IT\nBo;Oslo",
        "\n;;\nname;city;\nAnn;Rome, IT;\n;;\nBo;Oslo;\n\n",
        "\"name\"\t\"city\"\rAnn\tRome, IT\rBo\tOslo\r",
        "name , \"city\"\nAnn,  \"Rome, IT\" \n=\"Bo\",\t\"Oslo\"",
        "Users, by name\n# Exported: \"today\n\nPerson;Place\nname;city\nAnn;Rome, IT\nBo;Oslo",
        "name|city\nAnn|Rome, IT\n\u{feff}name|city\nBo|Oslo",
    ] {
        let workload =
            try_read("a.toml", format!("{FROM_CSV}path = '/{{{{user.name}}}}/{{{{user.city}}}}'"), csv).unwrap();
        assert_eq!(paths(&first(&workload, 3)), ["/Ann/Rome%2C%20IT", "/Bo/Oslo", "/Ann/Rome%2C%20IT"], "{csv:?}");
    }
}

#[test]
fn a_quote_in_a_csv_file_is_read_rightly_or_refused_with_its_line() {
    let read = |rows: &str| try_read("a.toml", format!("{FROM_CSV}path = '/{{{{user.b}}}}'"), format!("a,b\n{rows}"));
    assert_eq!(paths(&first(&read("1,5\" disk\n2,\" \"\"x\"\"\n\"").unwrap(), 2)), ["/5%22%20disk", "/%20%22x%22%0A"]);
    for (rows, message) in [
        ("1,\"a\nb\"\n2,\"bob\n3,cy\n", "line 4: a quote is not closed"),
        ("1,\"bob\n2,\"cy\"\n", "line 2: a quote is not closed"),
        ("1,\"say \\\"hi\\\"\"", "line 2: text follows a closing quote"),
        ("1,\"Ann\" Lee", "line 2: text follows a closing quote"),
        ("1\0,\0a\0", "line 2: it holds a NUL byte"),
    ] {
        let refusal = read(rows).unwrap_err().0;
        assert!(refusal.contains(message), "{rows}: {refusal}");
    }
}

#[test]
fn every_kind_of_file_may_be_utf_16() {
    let utf16 =
        |text: &str| -> Vec<u8> { format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect() };
    for text in [&format!("{FROM_CSV}path = '/{{{{user.name}}}}'"), "/é\r\n", "/é think=1\r\n"] {
        let workload = try_read("workload", utf16(text), utf16("id\tname\r\n1\té\r\n")).unwrap();
        assert_eq!(paths(&first(&workload, 1)), ["/%C3%A9"], "{text}");
    }
}

#[test]
fn a_list_with_a_second_column_is_refused_and_a_comma_in_a_url_is_not() {
    for (name, list) in [
        ("list", "/a,120\n/b,7"),
        ("list", "/a?x=1;Home\n/b;Shop\n/c"),
        ("list", "http://h/a|GET"),
        ("list", "/a,text/html,200"),
        ("list", "\"/a\",\"/b\""),
        ("list", "\"/a\",120"),
        ("list.csv", "/a?x=1,120\n/a?x=2,7"),
    ] {
        assert!(try_read(name, list, "").unwrap_err().0.contains("column"), "{list}");
    }
    for list in ["/a?ids=1,2", "/img/w_1,h_2/a.jpg", "/a;jsessionid=1", "/a,b\n/c\n/d", "\"/route/1.5,2.5\""] {
        assert_eq!(first(&read(list), 1)[0].path(), list.lines().next().unwrap().trim_matches('"'));
    }
}

#[test]
fn a_list_is_read_as_people_save_it_and_loses_its_hosts() {
    for list in [
        "/a;v=1?b=c,d\n/\n",
        "\u{feff}# Pages\r\n\r\nHTTPS://ann:pw@example.test:8443/a;v=1?b=c,d#top \r\n \r\nhttp://example.test",
        "\"/a;v=1?b=c,d\";;\n;;\n/;;\n",
        "sep=;\nURL;\n/a;v=1?b=c,d\n\u{feff}/",
        "/a;v=1?b=c,d\0\0/",
    ] {
        let sent = first(&read(list), 3);
        assert_eq!(paths(&sent), ["/a;v=1?b=c,d", "/", "/a;v=1?b=c,d"], "{list:?}");
        assert!(sent.iter().all(|sent| !sent.text.contains("example")));
    }
}

#[test]
fn sessions_mean_what_they_do_in_httperf() {
    let sessions = r#"# A comment
 /a
	/1 think=2.0
# Another
 /2 method=POSTS contents='a "b"\n'\ c"\
d" 
/b method=HEAD

  
/c contents=x think=1"#;
    for text in [sessions.to_owned(), sessions.replace('\n', "\r\n")] {
        let sent = drive(&read(&text), Load::Users(Count(1)), 3.005, |_| ok(""));
        let seen: Vec<_> = sent
            .iter()
            .map(|sent| (sent.text.split(" HTTP").next().unwrap(), sent.request.scheduled_at.as_millis()))
            .collect();
        let expected =
            [("GET /a", 0), ("GET /1", 1), ("POST /2", 1), ("HEAD /b", 2002), ("GET /c", 2003), ("GET /a", 3004)];
        assert_eq!(seen[..6], expected);
        assert_eq!((sent[2].body(), sent[4].body()), ("a \"b\"\n c\nd", "x"));
        assert!(sent[3].effects.closed_client.is_some() && sent[4].effects.closed_client.is_some());
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    for (text, message) in [
        ("\n# nothing\n", "there is no request in it"),
        ("format_version = 2\nnew = 1", "format version 2 needs a newer corewise"),
        ("[[request]]\npath = '/'\nwieght = 1", "line 3: unknown key 'wieght'; did you mean 'weight'?"),
        ("[[request]]\npath = '/'\nweight = nan", "line 3: a weight is a number above 0"),
        ("[[request]]\npath = '/'\nstatus = [20]", "line 3: 20 is not a status"),
        ("\n[[request]]\nclass = 'a'", "line 2: a request needs a path"),
        ("[[request]]\npath = '/'\nthink = 1", "line 1: think goes with a [[visit.page]]"),
        ("[[request]]\npath = '/'\nclass = 'page'", "line 3: 'page' is the class of whole pages"),
        ("[[request]]\npath = '/{{env.NO}}'", "line 2: the environment variable NO is not set"),
        ("[[request]]\npath = '/{{id'", "line 2: a {{ is not closed"),
        ("[[request]]\npath = '/'\nheaders.A = \"a\\nb\"", "line 3: the value of A holds a line break"),
        ("[[request]]\npath = '/'\nbody = '{{env.SECRET}}'", "line 3: a body with values needs a Content-Type"),
        ("[[request]]\npath = '/'\nbody_file = 'gone'", "line 3: cannot read"),
        ("values.id.range = [2, 1]", "line 1: write the lower end first"),
        ("values.user = { csv = 'users.csv' }", "line 1: users.csv: line 4: it has 3 cells"),
        (
            "values.name = { one_of = [1] }\n[[request]]\npath = '/{{nmae}}'",
            "line 3: unknown value 'nmae'; did you mean 'name'?",
        ),
        ("[[visit]]", "line 1: a visit needs a [[visit.page]]"),
        ("[[visit]]\n[[visit.page]]\npath = '/{{t}}'\ncapture.t = { header = 'T' }", "line 3: unknown value 't'"),
        ("[[visit]]\n[[visit.page]]\npath = '/'\ncapture.t = { regex = '(' }", "line 4: regex parse error"),
        ("[[visit]]\n[[visit.page]]\npath = '/'\nembedded = [\n{ paht = '/' }]", "line 5: unknown key 'paht'"),
        ("[[request]]\npath = '/'\ncontains = '{{id}}'", "line 3: unknown value 'id'"),
        (
            "values.a.range = [1, 2]\nvalues.b.one_of = ['/{{a}}']",
            "line 2: an entry of one_of cannot hold the value 'a'",
        ),
        ("[[visit]]\n[[visit.page]]\npath = '/'\ncapture.t.header = '{{a}}'", "line 4: \"{{a}}\" is not the name"),
        ("[[visit]]\n[[visit.page]]\npath = '/'\ncapture.t.regex = '{{env.SECRET}}'", "line 4: a regex cannot hold"),
        ("/a?key={{env.SECRET}}", "line 1: {{env.NAME}} is filled in only in a TOML workload"),
        ("/a\n\"/b\n/c", "line 2: a quote is not closed"),
        ("[[request]]\npath =\u{a0}'/'", "line 2: it has a no-break space"),
        ("[[request]]\npath = “/”", "line 2: it has curly quotes"),
        ("/a\nexample.test/b", "line 2: this is neither a path"),
        ("/a\n/b;/c", "line 2: write one URL or path a line"),
        ("/a\n/b POST c", "line 2: write one URL or path and nothing else"),
        ("/a\n /b", "line 2 is indented"),
        ("/a think=1\n/b methdo=GET", "line 2: unknown option 'methdo'; did you mean 'method'?"),
        ("/a contents='a\\\nb'\n/b contents='c", "line 3: a ' is not closed"),
        (&"/a\n".repeat(100_001), "it is over the limit of 100,000 requests"),
    ] {
        let refusal = try_read("workload", text, "a,b\n1,2\n\n3,4,5").unwrap_err().0;
        assert!(refusal.starts_with(message), "{text:.99}: {refusal}");
    }
}
