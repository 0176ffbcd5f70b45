//! The control loop: counts requests, checks health, switches when the rule advises it, and stops drained deployments.

use std::collections::VecDeque;
use std::io;
use std::mem::replace;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use corewise_model::deployment::Deployment;
use corewise_model::failure::ServerFailure;
use corewise_model::results::adapt::{AdaptAction, AdaptDecision, AdaptResult};
use corewise_model::results::tune::Policy;
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::units::{Share, Span, readable_number, readable_time};

use crate::adapt::generation::{Generation, ResolveDeployment, open_connections};
use crate::adapt::rule::{Advice, RequestTotals, SwitchRule};
use crate::adapt::steering::Steering;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A new deployment is trusted after serving for this long, or for the dwell time if that is shorter.
const MAX_PROBATION: Duration = Duration::from_secs(30);
/// How long open connections get to finish at shutdown.
const SHUTDOWN_DRAIN: Duration = Duration::from_secs(10);
const MAX_DECISIONS: usize = 1000;

pub struct AdaptOptions<'a> {
    pub policy: &'a Policy,
    pub first: &'a Deployment,
    pub resolve: ResolveDeployment<'a>,
    /// The document root.
    pub root: &'a Path,
    pub listen: SocketAddr,
    pub dwell: Duration,
    /// The longest wait for an old deployment's connections to close.
    pub drain: Duration,
    pub only_advise: bool,
    pub interrupted: &'a AtomicBool,
    /// Called with each decision as it is made.
    pub on_decision: &'a dyn Fn(&AdaptDecision),
}

struct Controller<'a> {
    options: AdaptOptions<'a>,
    began: Instant,
    rule: SwitchRule,
    /// Declared first, so that it is dropped before the stacks and no connection is steered to one that is stopping.
    steering: Steering,
    current: Generation,
    draining: Vec<Generation>,
    probation: Option<Probation>,
    /// What `--dry-run` last advised.
    advised: Deployment,
    requests: u64,
    switches: u64,
    decisions: VecDeque<AdaptDecision>,
}

/// The previous deployment and its traffic, kept while the current one is on probation.
struct Probation {
    deployment: Deployment,
    counts: RequestTotals,
}

/// Serves until it is asked to stop, or no deployment will run.
pub fn serve(options: AdaptOptions) -> Result<CommandResult, CommandError> {
    let refused = |error| ErrorCode::BadInput.with_message(format!("cannot serve on {}: {error}", options.listen));
    let steering = Steering::new(options.listen).map_err(refused)?;
    let current = start(&options, options.first).map_err(did_not_start)?;
    let (rule, advised) = (SwitchRule::new(options.policy, options.dwell), options.first.clone());
    let (draining, probation, requests, switches, decisions) = Default::default();
    let mut controller = Controller {
        options,
        began: Instant::now(),
        rule,
        steering,
        current,
        draining,
        probation,
        advised,
        requests,
        switches,
        decisions,
    };
    let error = controller.run().err();
    let Controller { requests, switches, decisions, began, .. } = controller;
    let found = AdaptResult { served_for: Span(began.elapsed()), requests, switches, decisions: decisions.into() };
    Ok(CommandResult::new(Some(ResultDetails::Adapt(Box::new(found))), Vec::new(), error))
}

fn start(options: &AdaptOptions, deployment: &Deployment) -> Result<Generation, ServerFailure> {
    Generation::start(deployment, options.resolve, options.root, options.interrupted)
}

fn did_not_start(ServerFailure { message, output }: ServerFailure) -> CommandError {
    ErrorCode::StackFailed.with_message(format!("the server did not start: {message}\n{output}").trim_end())
}

fn failed(error: io::Error) -> CommandError {
    ErrorCode::Internal.with_message(error)
}

impl Controller<'_> {
    fn run(&mut self) -> Result<(), CommandError> {
        self.steering.steer(&self.current.ports()).map_err(failed)?;
        let is_sole = self.options.policy.mixes.iter().all(|mix| mix.winner == self.current.deployment);
        let won =
            if is_sole { "every mix of the policy, so there will be no switch" } else { "the policy's first mix" };
        let reason = format!("it won {won}; listening on {}", self.options.listen);
        self.decide(AdaptAction::Start, self.current.deployment.clone(), reason, None);
        while !self.options.interrupted.load(Ordering::Relaxed) {
            thread::sleep(POLL_INTERVAL);
            if !self.steering.is_active() {
                return Err(ErrorCode::Internal.with_message("nft has exited, so connections are no longer steered"));
            }
            self.count().map_err(failed)?;
            self.check_health()?;
            let now = self.began.elapsed();
            let running = if self.options.only_advise { &self.advised } else { &self.current.deployment };
            if let Some(advice) = self.rule.advice(now, running).filter(|_| self.probation.is_none()) {
                self.follow(advice).map_err(failed)?;
            }
            self.stop_drained().map_err(failed)?;
        }
        self.end().map_err(failed)
    }

    fn count(&mut self) -> io::Result<()> {
        let counts =
            self.draining.iter_mut().try_fold(self.current.count()?, |all, old| old.count().map(|more| all + more))?;
        self.requests += counts.requests;
        self.rule.count(self.began.elapsed(), counts);
        Ok(())
    }

    fn follow(&mut self, Advice { deployment, min_ratio, evidence }: Advice) -> io::Result<()> {
        let gain = if min_ratio < 100.0 {
            format!("carries at least {} more", Share(min_ratio - 1.0))
        } else {
            "runs, unlike the last".to_owned()
        };
        let (share, requests) = (evidence.dynamic_share(), readable_number(evidence.requests as f64));
        let place = if self.rule.covers(share) { "there" } else { "at the policy's nearest mix" };
        let reason = format!("{share} of the last {requests} requests were dynamic, and {place} it {gain}");
        if self.options.only_advise {
            self.advised = deployment.clone();
            self.decide(AdaptAction::Advise, deployment, reason, Some(share));
        } else {
            match start(&self.options, &deployment) {
                Ok(new) => {
                    self.probation = Some(Probation { deployment: self.current.deployment.clone(), counts: evidence });
                    self.switch_to(new)?;
                    self.switches += 1;
                    self.decide(AdaptAction::Switch, deployment, reason, Some(share));
                }
                Err(_) if self.options.interrupted.load(Ordering::Relaxed) => {}
                Err(failure) => self.abandon(deployment, format!("it did not start: {}", failure.message)),
            }
        }
        self.rule.switched(self.began.elapsed());
        Ok(())
    }

    fn switch_to(&mut self, new: Generation) -> io::Result<()> {
        self.steering.steer(&new.ports())?;
        let mut old = replace(&mut self.current, new);
        (old.since, self.current.since) = (Instant::now(), Instant::now());
        self.draining.push(old);
        Ok(())
    }

    /// Rolls back an unhealthy new deployment, and restarts a trusted one that has crashed.
    fn check_health(&mut self) -> Result<(), CommandError> {
        let (deployment, crash) = (self.current.deployment.clone(), self.current.crashed());
        let Some(before) = self.probation.take() else {
            return crash.map_or(Ok(()), |crash| self.roll_back(deployment, format!("restarted because {crash}")));
        };
        let is_over = self.current.since.elapsed() >= self.options.dwell.min(MAX_PROBATION);
        let is_unresponsive =
            is_over && self.current.counts.requests == 0 && self.current.connections(&self.open().map_err(failed)?) > 0;
        let unresponsive = is_unresponsive.then(|| "it accepted connections but sent no response".to_owned());
        match crash.or(self.current.excess_failures(before.counts.failed_share())).or(unresponsive) {
            Some(fault) => {
                self.abandon(deployment, fault);
                self.roll_back(before.deployment, "it was healthy".to_owned())
            }
            None => {
                self.probation = Some(before).filter(|_| !is_over);
                Ok(())
            }
        }
    }

    fn roll_back(&mut self, deployment: Deployment, reason: String) -> Result<(), CommandError> {
        let standing_by =
            self.draining.iter_mut().rposition(|old| old.deployment == deployment && old.crashed().is_none());
        let old = match standing_by {
            Some(index) => self.draining.remove(index),
            None => start(&self.options, &deployment).map_err(did_not_start)?,
        };
        self.switch_to(old).map_err(failed)?;
        self.rule.switched(self.began.elapsed());
        self.decide(AdaptAction::GoBack, deployment, reason, None);
        Ok(())
    }

    fn abandon(&mut self, deployment: Deployment, reason: String) {
        self.rule.abandon(deployment.clone());
        self.decide(AdaptAction::Abandon, deployment, reason, None);
    }

    /// Stops old deployments that have drained. The latest is kept on standby until the current one is trusted.
    fn stop_drained(&mut self) -> io::Result<()> {
        let free = self.draining.len().saturating_sub(self.probation.is_some().into());
        let open = if free > 0 { self.open()? } else { Vec::new() };
        let drain = self.options.drain;
        let is_done =
            |old: &mut Generation| old.is_drained(&open) || old.since.elapsed() > drain || old.crashed().is_some();
        for old in self.draining.extract_if(..free, is_done).collect::<Vec<_>>() {
            let reason = match old.connections(&open) {
                0 => "its connections have closed".to_owned(),
                left => {
                    format!("{left} of its connections were still open after {}", readable_time(old.since.elapsed()))
                }
            };
            self.decide(AdaptAction::Stop, old.deployment.clone(), reason, None);
        }
        Ok(())
    }

    /// Refuses new connections, and lets the open ones finish.
    fn end(&mut self) -> io::Result<()> {
        self.steering.steer(&[])?;
        let began = Instant::now();
        while began.elapsed() < SHUTDOWN_DRAIN.min(self.options.drain) {
            let open = self.open()?;
            let stacks = self.draining.iter_mut().chain([&mut self.current]);
            if stacks.map(|stack| stack.is_drained(&open)).filter(|is_drained| !is_drained).count() == 0 {
                break;
            }
            thread::sleep(POLL_INTERVAL);
        }
        self.decide(AdaptAction::Stop, self.current.deployment.clone(), "corewise was asked to end".to_owned(), None);
        self.count()
    }

    fn open(&self) -> io::Result<Vec<u16>> {
        open_connections(self.options.listen.is_ipv6())
    }

    fn decide(&mut self, action: AdaptAction, deployment: Deployment, reason: String, dynamic_share: Option<Share>) {
        let decision = AdaptDecision { time: jiff::Timestamp::now(), action, deployment, reason, dynamic_share };
        (self.options.on_decision)(&decision);
        self.decisions.drain(..self.decisions.len().saturating_sub(MAX_DECISIONS - 1));
        self.decisions.push_back(decision);
    }
}
