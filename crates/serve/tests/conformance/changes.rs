//! The request after a change sees it, however warm the cache. No test here waits.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::rig::{Rig, each_model, pattern};

/// `/in/page` leads through a link to `a/b/page`, which has a hard link at `../twin`.
fn after(change: impl Fn(&Rig) + Sync, expected: (u16, &str)) {
    each_model(|model| {
        let rig = Rig::plain(model);
        rig.write("a/b/page", "old");
        rig.write("next/b/page", "new");
        rig.link("in", "a/b");
        fs::hard_link(rig.path("a/b/page"), rig.path("../twin")).unwrap();
        // One connection stays with one cache.
        let mut client = rig.connect();
        (0..3).for_each(|_| assert_eq!(client.get("/in/page").seen(), (200, "old")));
        assert!(rig.count("/cache/hits") > 0);
        change(&rig);
        assert_eq!(client.get("/in/page").seen(), expected);
    });
}

fn rename(rig: &Rig, from: &str, to: &str) {
    fs::rename(rig.path(from), rig.path(to)).unwrap();
}

#[test]
fn a_write() {
    after(|rig| rig.write("a/b/page", "new"), (200, "new"));
}

#[test]
fn a_write_through_a_hard_link() {
    after(|rig| rig.write("../twin", "new"), (200, "new"));
}

#[test]
fn a_rename_over_it() {
    after(|rig| rename(rig, "next/b/page", "a/b/page"), (200, "new"));
}

#[test]
fn a_delete() {
    after(|rig| fs::remove_file(rig.path("a/b/page")).unwrap(), (404, "Not Found"));
}

#[test]
fn a_swap_of_a_folder_above_it() {
    after(|rig| [("a", "gone"), ("next", "a")].iter().for_each(|(from, to)| rename(rig, from, to)), (200, "new"));
}

#[test]
fn a_swap_of_a_link_for_one_that_leads_outside() {
    let swap = |rig: &Rig| {
        rig.write("../outside/page", "secret");
        rig.link("new", "../outside");
        rename(rig, "new", "in");
    };
    after(swap, (404, "Not Found"));
}

#[test]
fn a_swap_of_the_root() {
    let deploy = |rig: &Rig| {
        rig.write("../release-2/in/page", "new");
        rig.link("../new", "release-2");
        rename(rig, "../new", "../site");
    };
    after(deploy, (200, "new"));
}

#[test]
fn a_chmod_of_it_or_of_a_folder() {
    each_model(|model| {
        let rig = Rig::plain(model);
        rig.write("a/page", "text");
        let mut client = rig.connect();
        for name in ["a/page", "a"] {
            client.get("/a/page");
            let misses = rig.count("/cache/misses");
            fs::set_permissions(rig.path(name), Permissions::from_mode(0o000)).unwrap();
            // Root may still read it, and then it shows only in the count that the check was made again.
            let status = if fs::read(rig.path("a/page")).is_ok() { 200 } else { 403 };
            assert_eq!((client.get("/a/page").status, rig.count("/cache/misses")), (status, misses + 1));
            fs::set_permissions(rig.path(name), Permissions::from_mode(0o700)).unwrap();
        }
    });
}

#[test]
fn every_one_of_many_writes_to_an_open_file() {
    each_model(|model| {
        let rig = Rig::plain(model);
        let mut client = rig.connect();
        for length in 20_000..20_300 {
            rig.write("file", pattern(length));
            assert_eq!(client.get("/file").body.len(), length);
        }
    });
}
