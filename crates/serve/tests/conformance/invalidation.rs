//! Cache invalidation: the first request after a change sees it, so no test here waits.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{TestServer, each_model, pattern};

/// Warms the cache with `/in/page`, makes the `change`, and checks the next response. The path leads through a link to
/// `a/b/page`, which has a hard link at `../twin`.
fn assert_after(change: impl Fn(&TestServer) + Sync, expected: (u16, &str)) {
    each_model(|model| {
        let server = TestServer::plain(model);
        server.write("a/b/page", "old");
        server.write("next/b/page", "new");
        server.link("in", "a/b");
        fs::hard_link(server.path("a/b/page"), server.path("../twin")).unwrap();
        // One connection stays with one cache.
        let mut client = server.connect();
        (0..3).for_each(|_| assert_eq!(client.get("/in/page").status_and_body(), (200, "old")));
        assert!(server.count("/cache/hits") > 0);
        change(&server);
        assert_eq!(client.get("/in/page").status_and_body(), expected);
    });
}

fn rename(server: &TestServer, from: &str, to: &str) {
    fs::rename(server.path(from), server.path(to)).unwrap();
}

#[test]
fn a_write_is_seen() {
    assert_after(|server| server.write("a/b/page", "new"), (200, "new"));
}

#[test]
fn a_write_through_a_hard_link_is_seen() {
    assert_after(|server| server.write("../twin", "new"), (200, "new"));
}

#[test]
fn a_rename_over_the_file_is_seen() {
    assert_after(|server| rename(server, "next/b/page", "a/b/page"), (200, "new"));
}

#[test]
fn a_deletion_is_seen() {
    assert_after(|server| fs::remove_file(server.path("a/b/page")).unwrap(), (404, "Not Found"));
}

#[test]
fn a_swapped_parent_folder_is_seen() {
    assert_after(
        |server| [("a", "gone"), ("next", "a")].iter().for_each(|(from, to)| rename(server, from, to)),
        (200, "new"),
    );
}

#[test]
fn a_link_swapped_for_one_outside_the_root_is_refused() {
    let swap = |server: &TestServer| {
        server.write("../outside/page", "secret");
        server.link("new", "../outside");
        rename(server, "new", "in");
    };
    assert_after(swap, (404, "Not Found"));
}

#[test]
fn a_swapped_root_is_seen() {
    let deploy = |server: &TestServer| {
        server.write("../release-2/in/page", "new");
        server.link("../new", "release-2");
        rename(server, "../new", "../site");
    };
    assert_after(deploy, (200, "new"));
}

#[test]
fn a_chmod_of_the_file_or_a_folder_is_seen() {
    each_model(|model| {
        let server = TestServer::plain(model);
        server.write("a/page", "text");
        let mut client = server.connect();
        for name in ["a/page", "a"] {
            client.get("/a/page");
            let misses = server.count("/cache/misses");
            fs::set_permissions(server.path(name), Permissions::from_mode(0o000)).unwrap();
            // Root may still read it, and then it shows only in the count that the check was made again.
            let status = if fs::read(server.path("a/page")).is_ok() { 200 } else { 403 };
            assert_eq!((client.get("/a/page").status, server.count("/cache/misses")), (status, misses + 1));
            fs::set_permissions(server.path(name), Permissions::from_mode(0o700)).unwrap();
        }
    });
}

#[test]
fn each_of_many_writes_to_an_open_file_is_seen() {
    each_model(|model| {
        let server = TestServer::plain(model);
        let mut client = server.connect();
        for length in 20_000..20_300 {
            server.write("file", pattern(length));
            assert_eq!(client.get("/file").body.len(), length);
        }
    });
}
