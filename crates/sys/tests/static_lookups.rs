//! The tests' own binaries are linked dynamically, so this one builds `name_service` into a small static program.

use std::fs;
use std::path::Path;
use std::process::Command;

const PROGRAM: &str = r#"
fn main() {
    let look_up = || (std::net::ToSocketAddrs::to_socket_addrs("shop.example:80").ok()?.next()).zip(std::env::home_dir());
    if std::env::args().len() > 1 {
        name_service::avoid_plugins();
    }
    println!("{:?}", look_up());
}
"#;

const RUN: &str = r#"
rustc --edition 2024 -C target-feature=+crt-static main.rs
echo 192.0.2.1 shop.example >hosts
echo root:x:0:0::/home/root:/bin/sh >passwd
printf 'hosts: plugin\npasswd: plugin\n' >nsswitch.conf
for file in hosts passwd nsswitch.conf; do mount --bind $file /etc/$file; done
env -i ./main
env -i ./main avoid
"#;

#[test]
#[ignore = "needs root"]
fn a_static_program_finds_hosts_and_users_where_nsswitch_names_only_plugins() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("static_lookups");
    fs::create_dir_all(&folder).unwrap();
    let module = concat!(env!("CARGO_MANIFEST_DIR"), "/src/name_service.rs");
    fs::write(folder.join("main.rs"), format!("#[path = {module:?}] mod name_service;{PROGRAM}")).unwrap();
    let ran =
        Command::new("unshare").args(["--mount", "--net", "sh", "-ec", RUN]).current_dir(folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&ran.stdout), "None\nSome((192.0.2.1:80, \"/home/root\"))\n", "{ran:?}");
}
