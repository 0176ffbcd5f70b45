//! Tests `compare` on a queue that takes time to fill, which the analytic lab cannot model.

use corewise_model::deployment::Deployment;
use corewise_model::results::ResultDetails;
use corewise_question::ask;
use corewise_question::compare::CompareQuestion;

use crate::lab::{Generator, SimulatedLab};
use crate::server::Server;
use crate::{capacity_question, seeds};

#[test]
fn short_readings_claim_no_rate_that_the_server_never_delivered() {
    // At a constant service time, the share of waits over t is about e^(-2 t (rate - load)).
    let (rate, truth) = (940.0, 940.0 - 100.0_f64.ln() / 2.0 / 0.05);
    for seed in seeds(20) {
        let named = |index| (String::new(), Deployment { candidate: Some(index), ..Deployment::default() });
        let search = capacity_question("p99<50ms", 20, seed);
        let question = CompareQuestion { search, baseline: named(0), candidates: vec![named(1)], max_regression: None };
        let mut lab = SimulatedLab::new(Server::steady(rate), Generator::PERFECT, seed);
        let Some(ResultDetails::Compare(found)) = ask(&question, &mut lab, Vec::new()).unwrap().details else {
            panic!()
        };
        let interval = found.baseline.capacity.unwrap().interval;
        assert!(
            interval.estimate_or_low() < 1.01 * rate && (0.7 * truth..truth).contains(&interval.low),
            "{seed}: {interval:?}"
        );
    }
}
