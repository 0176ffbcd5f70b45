//! Driving several replicas.

use corewise_testkit::behaviour::delay;
use corewise_testkit::server::{KnownServer, KnownServerOptions};

use crate::support::{Finished, TestDir, free_port, ms};

#[test]
fn replicas_get_equal_requests_by_default_and_equal_clients_with_fixed_dispatch() {
    let dir = TestDir::shared();
    let spread = |flags: &str| {
        let mut replicas = [2, 40].map(|millis| KnownServer::start(delay(ms(millis))).unwrap());
        let addresses = format!("{},{}", replicas[0].address, replicas[1].address);
        dir.json(&format!("load http://shop.test --connect-to {addresses} -t 1 -d 400ms {flags}"));
        replicas.each_mut().map(|replica| replica.stop().unwrap())
    };
    for seen in spread("-R 100 --arrivals uniform") {
        assert!(seen.len() == 20 && seen.iter().all(|seen| seen.text().contains("Host: shop.test\r\n")));
    }
    let connections = spread("-c 6 --dispatch fixed").map(|seen| seen.iter().filter(|seen| seen.earlier == 0).count());
    assert_eq!(connections, [3, 3]);
}

#[test]
#[ignore = "needs root and unshare"]
fn every_address_of_a_name_gets_load_and_is_named() {
    let (dir, port) = (TestDir::shared(), free_port());
    let at = |last| KnownServerOptions { address: ([127, 0, 0, last], port).into(), ..KnownServerOptions::default() };
    let mut servers = [2, 3].map(|last| KnownServer::start_with(at(last), delay(ms(5))).unwrap());
    dir.write("hosts", [2, 3, 4].map(|last| format!("127.0.0.{last} pool.test\n")).concat());
    let load = format!("mount --bind hosts /etc/hosts && $COREWISE load pool.test:{port} -c 4 -d 300ms --json");
    let ran = Finished::from(dir.shell(&format!("unshare --mount sh -c '{load}'"))).exits(0);
    ran.has("connections_opened", 4).has("requests.failed", 0);
    for server in &mut servers {
        let seen = server.stop().unwrap().len();
        assert!(seen > 0 && ran.get("addresses")[server.address.to_string()] == seen, "{}", ran.out);
    }
    assert_eq!(ran.get("addresses")[format!("127.0.0.4:{port}")], 0);
}
