//! What is shown of commands, requests and workload files.

use super::redact::{Redactor, is_label};

/// Each text is shown as it is, but with a mask in place of each `«value»`.
fn assert_shown(show: fn(&mut Redactor<'static>, &str) -> String, texts: &[&str]) {
    for marked in texts {
        let parts: Vec<_> = marked.split(['«', '»']).collect();
        let masked: String =
            parts.iter().enumerate().map(|(at, part)| if at % 2 == 1 { "*****" } else { part }).collect();
        assert_eq!(show(&mut Redactor::default(), &parts.concat()), masked);
        assert_eq!(show(&mut Redactor::default(), &masked), masked);
    }
}

#[test]
fn a_command_keeps_its_program_options_and_files() {
    assert_shown(
        Redactor::command,
        &[
            "gunicorn -w {{ workers }} -k gthread --backlog 2048 -b 127.0.0.1:{{port}}",
            "gunicorn «absent.wsgi:application»",
            "java -Xmx2048m -XX:+UseG1GC -Ddb.pw=«swordfish» -c Cargo.toml -jar «absent.jar» --server.port={{port}}",
            "./app -listen :{{port}} «-pswordfish» --dsn «postgres://u:ab/cd@db/x» --pin=«123456» «dG9rZW4=» src",
            "app --pin «48151» --pin=«4815» --port 48151 --max-connections=10000 --password «swordfish.py»",
            "env DB=«swordfish» node {{port}} «app:swordfish» «Ab=cd» {{env.KEY}}",
            "sh -c './app --x «swordfish» $PORT && exit 1'",
            "«app 'swordfish»",
        ],
    );
}

#[test]
fn a_url_keeps_its_host_its_path_and_the_names_of_its_parameters() {
    assert_shown(
        Redactor::url,
        &[
            "http://«ann:p@ss»@host:80/«ann@b.org»?page=2&PHPSESSID=«abc»&user%5Bpin%5D=«4711»&«abc»&«YWI=»&n={{n}}",
            "«ann:ab/cd»@host/",
            "/api/v2/getUser/42/jquery-3.7.1.min.js/logo@2x.png/my_font.woff2/{{user.id}}",
            "/reset/«aB_x9Kd0-pQ7rT2vW»/«550e8400-e29b-41d4-a716-446655440000»/«ann%40b.org»/«4111111111111111»",
            "https://«tok3n»@host/",
            "[::1]:80/cart;jsessionid=«abc»",
            "/hooks/«T0a1b2c3d4e5f6g7h8i9j0»/send#«abc»",
        ],
    );
}

#[test]
fn a_header_or_body_is_shown_only_if_it_is_known_to_be_harmless() {
    let headers =
        ["Accept: */*", "Authorization: Bearer {{env.T}}", "Cookie: a={{env.A}}; b={{env.B}}", "X-Who: «ann»"];
    assert_shown(Redactor::header, &headers);
    assert_shown(
        Redactor::data,
        &["«<pw>abc</pw>»", "«a={{env.A}}&b=abc»", "«123-45-678»", "«!@#$%^&*»", "«пароль»", ""],
    );
}

#[test]
fn a_workload_file_keeps_its_structure() {
    let file = "headers = { X-A = 'hush', Accept = 'text/css', X-B = 987654 } # hush\n\
                values.who.one_of = ['hush', 987654]\n\
                [[visit]]\n[[visit.page]]\nclass = 'login'\npath = '/in?a=hush&b={{who}}'\nbody = 'hush'\n\
                contains = 'hush'\nembedded = ['/a?b=hush', { path = '/c', headers.X-C = 'hush' }]";
    let lines = "# hush\nhttp://ann:hush@host/a?b=hush method=POST contents='hush \\\nhush'\n  /c think=2";
    let shown = Redactor::default().workload(file) + &Redactor::default().request_lines(lines);
    assert!(!shown.contains("hush") && !shown.contains("987654"), "{shown}");
    for kept in ["text/css", "login", "/in?a=*****&b={{who}}", "method=POST", "\n  /c think=2\n"] {
        assert!(shown.contains(kept), "{shown}");
    }
}

#[test]
fn words_and_numbers_can_name_a_deployment() {
    assert!(["gthread", "v2", "1000000", "512m", "1.8GHz", "-XX:+UseG1GC", "../a", "*"].into_iter().all(is_label));
    assert!(!["hunter22", "mysql://ann:pw@db", "pw=abc", "a b"].into_iter().any(is_label));
}

#[test]
fn an_unparsed_line_keeps_its_layout() {
    let lines = [
        r#"a.log:2: 192.0.2.1 "GET /a?b=«c»&d=«e» HTTP" Bearer «f»"#,
        r#"{"a": "«b» «c»", "d":"«e»"}"#,
        "a.log:3: «ann» «swordfish» [01/Mar/2026:10:00:00 +0000] 200 «4711»",
    ];
    assert_shown(|_, line| super::redact::unparsed_line(line), &lines);
}
