//! The example applications, and the base for a user's PHP application, on the real programs.

use corewise_model::measurement::Measurement;

use crate::support::{Finished, ROOT, TestDir};

/// Sets an example up, and checks that its whole journey is served and that each tier works for it.
#[track_caller]
fn serves_its_journey(example: &str, classes: &[&str], tiers: &[&str]) {
    let (dir, folder) = (TestDir::exclusive(), format!("{ROOT}/examples/{example}"));
    Finished::from(dir.shell(&format!("'{folder}/setup' >&2"))).exits(0);
    let load = "--users 2 --set workload.think=0.01 -d 4s --timeout 30s --out run";
    let ran = dir.json(&format!("load --stack '{folder}' {load}")).exits(0);
    ran.has("requests.failed", 0);
    for class in classes {
        ran.within(&format!("classes.{class}.requests.ok"), 1.0..);
    }
    let measured: Measurement = serde_json::from_value(dir.trials("run")[0]["outcome"]["measured"].clone()).unwrap();
    let busy = measured.tiers.iter().filter(|tier| tier.cpu.value().unwrap().0 > 0.0);
    assert_eq!(busy.map(|tier| tier.name.as_str()).collect::<Vec<_>>(), tiers);
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs Django, gunicorn and PostgreSQL"]
fn the_django_shop_serves_a_logged_in_journey() {
    serves_its_journey("django", &["list", "search", "product", "basket", "account"], &["app", "database"]);
}

#[test]
#[ignore = "needs WordPress, nginx, PHP-FPM and MariaDB"]
fn the_wordpress_blog_serves_a_logged_in_journey() {
    serves_its_journey("wordpress", &["front", "post", "search", "dashboard"], &["database", "php", "web"]);
}

#[test]
#[ignore = "needs nginx, PHP-FPM and php-mysql"]
fn a_php_application_gets_its_routes_and_only_the_extensions_that_it_names() {
    let dir = TestDir::shared();
    std::fs::create_dir(dir.path("app")).unwrap();
    dir.write("app/index.php", "<?php extension_loaded('pdo_mysql') or http_response_code(500);");
    let load = |extensions: &str| {
        let settings = format!("--set document_root=\"$PWD/app\" --set php_extensions={extensions}");
        dir.json(&format!("load --stack parts/php-app {settings} --path /any/route -c 1 -d 0.5s --timeout 30s"))
    };
    load("json,pdo_mysql").exits(0).within("requests.ok", 1.0..).has("requests.failed", 0);
    load("ctype").has("requests.ok", 0);
    load("absent").exits(2).says("absent.so is not installed; on Debian or Ubuntu: sudo apt install php-absent");
    dir.assert_nothing_left();
}
