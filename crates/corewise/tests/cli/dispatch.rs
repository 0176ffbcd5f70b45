//! Driving several replicas.

use corewise_testkit::behaviour::delay;
use corewise_testkit::server::{Options, Server};

use crate::support::{Desk, Ran, free_port, ms};

/// The requests and the connections that a quick replica and a slow one get.
fn spread(flags: &str) -> [(usize, usize); 2] {
    let mut replicas = [2, 40].map(|millis| Server::start(delay(ms(millis))).unwrap());
    let addresses = format!("{},{}", replicas[0].address, replicas[1].address);
    Desk::new().json(&format!("load http://shop.test --connect-to {addresses} -t 1 -d 1s {flags}")).exits(0);
    replicas.each_mut().map(|replica| {
        let seen = replica.stop().unwrap();
        assert!(seen.iter().all(|seen| seen.text().contains("Host: shop.test\r\n")));
        (seen.len(), seen.iter().filter(|seen| seen.earlier == 0).count())
    })
}

#[test]
fn round_robin_ignores_speed() {
    let [(quick, _), (slow, _)] = spread("-R 400 --arrivals uniform");
    assert_eq!((quick, slow), (200, 200));
}

#[test]
fn fewest_pending_favours_the_quick_replica() {
    let [(quick, _), (slow, _)] = spread("-R 400 --dispatch fewest-pending");
    assert!(quick > 3 * slow && slow > 0, "{quick} and {slow}");
}

#[test]
fn fixed_clients_stay_with_their_replica() {
    let [(quick, to_quick), (slow, to_slow)] = spread("-c 6 --dispatch fixed");
    assert!((to_quick, to_slow) == (3, 3) && quick > 3 * slow, "{quick} on {to_quick}, {slow} on {to_slow}");
    let [(quick, _), (slow, _)] = spread("-R 1000 --dispatch fixed --seed 1");
    assert!(quick.abs_diff(slow) < 130, "{quick} and {slow}");
}

#[test]
#[ignore = "needs root and unshare"]
fn every_address_of_a_name_gets_load_and_is_named() {
    let (desk, port) = (Desk::shared(), free_port());
    let at = |last| Options { address: ([127, 0, 0, last], port).into(), ..Options::default() };
    let mut servers = [2, 3].map(|last| Server::start_with(at(last), delay(ms(5))).unwrap());
    desk.write("hosts", [2, 3, 4].map(|last| format!("127.0.0.{last} pool.test\n")).concat());
    let load = format!("mount --bind hosts /etc/hosts && $COREWISE load pool.test:{port} -c 4 -d 300ms --json");
    let ran = Ran::from(desk.shell(&format!("unshare --mount sh -c '{load}'"))).exits(0);
    ran.has("connections_opened", 4).has("requests.failed", 0);
    for server in &mut servers {
        let seen = server.stop().unwrap().len();
        assert!(seen > 0 && ran.get("addresses")[server.address.to_string()] == seen, "{}", ran.out);
    }
    assert_eq!(ran.get("addresses")[format!("127.0.0.4:{port}")], 0);
}
