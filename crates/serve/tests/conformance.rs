//! What clients can count on.
#![cfg(test)]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::{fs, thread};

use corewise_serve::{App, Config, Server, Stop};

fn ask(app: App, targets: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("site");
    fs::create_dir(&root).unwrap();
    for name in ["site/index.html", "site/.env", "site/page.php", "outside"] {
        fs::write(folder.path().join(name), name).unwrap();
    }
    std::os::unix::fs::symlink("../outside", root.join("out")).unwrap();
    std::os::unix::fs::symlink("page.php", root.join("source")).unwrap();
    let server = Server::bind(Config { app, ..Config::new(root, ([127, 0, 0, 1], 0).into()) }).unwrap();
    let (address, stop) = (server.address(), Stop::default());
    let running = thread::spawn({
        let stop = stop.clone();
        move || server.run(&stop)
    });
    let get = |target| {
        let (mut client, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        write!(client, "GET {target} HTTP/1.0\r\n\r\n").unwrap();
        client.read_to_string(&mut answer).unwrap();
        answer
    };
    let answers = targets.iter().map(get).collect();
    stop.request();
    running.join().unwrap().unwrap();
    answers
}

#[test]
fn only_public_files_under_the_root_are_served() {
    let answers = ask(App::None, &["/", "/%2e%2e/outside", "/out", "/.env", "/page.php", "/source"]);
    assert!(answers[0].ends_with("\r\n\r\nsite/index.html"));
    assert_eq!(
        answers.iter().map(|answer| &answer[9..12]).collect::<Vec<_>>(),
        ["200", "400", "404", "404", "403", "403"]
    );
}

#[test]
fn a_rendered_page_has_exactly_the_size_asked_for() {
    let answers = ask(App::Render, &["/page.php?id=7", "/a/b.php?bytes=128&id=18446744073709551615"]);
    for (answer, (bytes, id)) in answers.iter().zip([(20_000, 7), (128, u64::MAX)]) {
        let page = answer.split_once("\r\n\r\n").unwrap().1;
        assert_eq!(page.len(), bytes);
        assert!(page.starts_with("<!doctype html>") && page.ends_with(&format!("<!-- page {id} -->")));
    }
}
