//! `corewise cost`, against a published table and sums done by hand.

use corewise_testkit::behaviour::delay;
use corewise_testkit::server::KnownServer;

use crate::support::{TestDir, V1_CAPACITY, ms};

const EXAMPLE: &str = include_str!("../../../../examples/cost.toml");

#[test]
fn the_example_reproduces_its_published_table_however_it_is_saved() {
    let dir = TestDir::shared();
    dir.write("cost.toml", format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")));
    let ran = dir.json("cost cost.toml").exits(0);
    let row = |index| {
        let number = |key| ran.number(&format!("options.{index}.{key}"));
        let relative = ["per_price", "per_watt", "per_tco", "per_tco_squared"].map(|key| format!("{:.3}", number(key)));
        format!("{:.0} {:.0} {}", number("price"), number("tco"), relative.join(" "))
    };
    let table = [
        "18615 25072 1.000 1.000 1.000 1.000",
        "15105 21380 1.120 0.935 1.066 1.250",
        "11685 17597 1.005 0.689 0.899 1.281",
    ];
    assert_eq!([0, 1, 2].map(row), table);
    dir.run("cost cost.toml").exits(0).says("'cheap back end' gives the most").says("25,072");
}

#[test]
fn capacities_size_a_fleet_and_beaten_options_are_marked() {
    let dir = TestDir::shared();
    let option =
        |name: &str, capacity, tier| format!("[[option]]\nname = '{name}'\ncapacity = {capacity}\ntiers = [{tier}]\n");
    let options = [
        option("small", 3000, "{hourly = 0.1, count = 2}"),
        option("<b>dear", 3000, "{price = 9000}"),
        option("large", 9000, "{hourly = 1}"),
    ];
    dir.write("cost.toml", format!("years = 1\ntarget_load = '10k'\n{}", options.concat()));
    let ran = dir.json("cost cost.toml --out priced").exits(0);
    ran.has("options.0.fleet.copies", 4).has("options.0.fleet.machines", 8).within("options.0.tco", 1751.9..1752.1);
    // 0.80 an hour, for 36 million requests.
    ran.within("options.0.fleet.cost_per_million_requests", 0.02222..0.02223).has("options.1.beaten_by", "small");
    assert!(["options.0.beaten_by", "options.2.beaten_by", "options.0.price"].iter().all(|key| ran.get(key).is_null()));
    let page = dir.read("priced/report.html");
    assert!(page.contains("Cost against performance") && page.contains("&lt;b&gt;dear") && !page.contains("<b>dear"));
    dir.run("report priced").exits(0).says("'small' is the cheapest, with 8 machines");
}

#[test]
fn a_load_that_just_fills_its_machines_needs_no_more() {
    let dir = TestDir::shared();
    let option = "[[option]]\nname = 'a'\ncapacity = 100\ntiers = [{price = 1}]";
    dir.write("cost.toml", format!("years = 1\ntarget_load = '16.1k'\n{option}"));
    dir.json("cost cost.toml").exits(0).has("options.0.fleet.copies", 161);
}

#[test]
fn a_fleet_is_sized_on_the_low_end_of_a_runs_capacity_and_its_doubts_are_kept() {
    let dir = TestDir::shared();
    let stored = std::fs::read_to_string(format!("{V1_CAPACITY}/result.json")).unwrap();
    let mut result: serde_json::Value = serde_json::from_str(&stored).unwrap();
    let low = result["capacity"]["low"].as_f64().unwrap();
    assert!(dir.shell(&format!("cp -r '{V1_CAPACITY}' bound")).wait().unwrap().success());
    result["capacity"]["high"] = ().into();
    result["objectives"][0]["capacity"] = result["capacity"].clone();
    result["objectives"][0]["slo"] = "p99<9s".into();
    dir.write("bound/result.json", result.to_string());
    let option = |name, run| format!("[[option]]\nname = '{name}'\nrun = '{run}'\ntiers = [{{price = 1}}]\n");
    dir.write(
        "cost.toml",
        format!("years = 1\ntarget_load = {}\n{}{}", 999.5 * low, option("a", V1_CAPACITY), option("b", "bound")),
    );
    let ran = dir.json("cost cost.toml").exits(0);
    ran.has("options.0.fleet.copies", 1000).has("measure", "capacity").doubt("capacity_is_lower_bound");
    ran.doubt("different_objectives");
}

#[test]
#[ignore = "needs the whole machine"]
fn load_runs_give_a_relative_latency() {
    let dir = TestDir::exclusive();
    for (run, millis, rate) in [("quick", 40, 50), ("slow", 80, 50), ("other", 1, 60)] {
        let server = KnownServer::start(delay(ms(millis))).unwrap();
        dir.run(&format!("load {} -R {rate} -d 400ms --out {run}", server.url())).exits(0);
    }
    let option = |run| format!("[[option]]\nname = '{run}'\nrun = '{run}'\ntiers = [{{price = 1}}]\n");
    dir.write("cost.toml", format!("years = 1\nlatency = 'p50'\n{}{}", option("quick"), option("slow")));
    let ran = dir.json("cost cost.toml").exits(0);
    ran.has("options.0.performance", 1.0).within("options.1.performance", 0.42..0.62);
    // A run is not told from itself by the least difference in price, since its latency has an interval.
    let dearer = "[[option]]\nname = 'dearer'\nrun = 'quick'\ntiers = [{price = 1.000001}]\n";
    dir.write("cost.toml", format!("years = 1\n{}{dearer}", option("quick")));
    dir.run("cost cost.toml").exits(0).says("'dearer' may give as much");
    dir.write("cost.toml", format!("years = 1\nlatency = 'p99'\n{}", option("quick")));
    dir.run("cost cost.toml").exits(2).says("too few responses for a p99");
    dir.write("cost.toml", format!("years = 1\n{}{}", option("quick"), option("other")));
    dir.run("cost cost.toml").exits(2).says("under 60 requests/s");
    dir.write("other/study.toml", format!("new_connection = true\n{}", dir.read("other/study.toml")));
    dir.run("cost cost.toml").exits(2).says("'new_connection' in its study.toml");
}

#[test]
fn a_file_that_would_give_a_wrong_figure_is_refused() {
    let dir = TestDir::shared();
    for (old, new, words) in [
        ("years = 3", "years = 3\ntarget_load = 5", "only a capacity can size a fleet"),
        ("years = 3", "years = nan", "line 4"),
        ("electricity = 0.07", "", "price of a kWh"),
        ("price = 2015", "prize = 2015", "did you mean 'price'"),
        ("price = 2015", "price = -5", "line 18"),
        ("price = 2015", "price = 5, hourly = 1", "option 'vendor': tier 'cache': give either"),
        ("rated_clock = 3.06", "rated_clock = 3060", "in the same unit"),
        ("performance = 0.909", "capacity = 900", "another kind"),
        ("performance = 0.909", "performance = 0", "above 0"),
        ("\"all cheap\"", "'vendor'", "two options are named"),
    ] {
        dir.write("cost.toml", EXAMPLE.replace(old, new));
        dir.json("cost cost.toml").exits(2).says(words);
    }
    dir.run("cost /dev/zero").exits(2).says("over 1 MiB");
}
