//! One trial on a stage: every agent makes ready, all begin at one moment, and the servers stop when the load has.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use corewise_model::answer::ProblemCode;
use corewise_model::measurement::Measurement;
use corewise_model::trial::{Mishap, Purpose, TrialSpec};
use corewise_model::units::Span;

use crate::cluster::Cluster;
use crate::host::Host;
use crate::line::{Line, Trouble, gather, order_all};
use crate::link::Link;
use crate::protocol::{Attempt, Order, Sight};
use crate::staging::{Stage, on};

/// Time for the word to get round, beyond the way itself: in all, and for each agent.
const HEAD_START: Duration = Duration::from_millis(8);
const FOR_EACH: Duration = Duration::from_millis(1);

/// What each host saw.
pub struct Views<'a> {
    pub servers: Vec<(&'a Host, Sight)>,
    pub generators: Vec<(&'a Host, Measurement)>,
}

/// What ends a trial early.
pub enum Upset {
    Crash(Mishap),
    Trouble(Trouble),
}

impl<T: Into<Trouble>> From<T> for Upset {
    fn from(trouble: T) -> Self {
        Self::Trouble(trouble.into())
    }
}

impl Cluster {
    pub(crate) fn measure(
        &self,
        stage: &Stage,
        spec: &TrialSpec,
        interrupted: &AtomicBool,
    ) -> Result<Views<'_>, Upset> {
        self.conduct(stage, spec, interrupted).inspect_err(|_| self.hosts().for_each(|host| host.line.stop(false)))
    }

    fn conduct(&self, stage: &Stage, spec: &TrialSpec, interrupted: &AtomicBool) -> Result<Views<'_>, Upset> {
        let setup = &stage.setup;
        let servers: Vec<_> =
            self.servers.iter().zip(setup.plans()).filter(|it| it.1.is_some()).map(|it| it.0).collect();
        let crews: Vec<_> = setup.hands.iter().map(|hands| hands.crew.clone()).collect();
        let loops = corewise_load::divide(&crews, spec.load, &setup.workload, &setup.options);
        let (generators, loops): (Vec<_>, Vec<_>) =
            self.generators.iter().zip(loops).filter(|it| !it.1.is_empty()).unzip();

        let all = lines(servers.iter().chain(&generators));
        let orders = servers.iter().map(|_| Order::Watch(spec.clone().into()));
        let prepare = |loops| Order::Prepare(spec.clone().into(), loops, self.positions.current());
        let orders = orders.chain(loops.into_iter().map(prepare));
        order_all::<()>(all.iter().copied().zip(orders), interrupted)?;
        let errors = begin(&all)?.split_off(servers.len());

        // A load that the user gave has only this trial, so an interruption ends it early and keeps it.
        let (keeps_part, mut is_ending) = (spec.purpose == Purpose::Given, false);
        let (signal, interrupted) = (interrupted, if keeps_part { &AtomicBool::new(false) } else { interrupted });
        let vigil = || {
            if keeps_part && signal.load(Ordering::Relaxed) && !std::mem::replace(&mut is_ending, true) {
                generators.iter().try_for_each(|host| host.line.order(Order::EndEarly))?;
            }
            // Until it is told to stop, a server has only a crash to tell.
            servers.iter().try_for_each(|host| match host.line.poll::<Attempt<Sight>>(Duration::ZERO)? {
                Some(Err(crash)) => Err(Upset::Crash(on(host, crash))),
                _ => Ok(()),
            })
        };
        let mut sent: Vec<Measurement> = gather(&lines(&generators), interrupted, vigil)?;
        if sent.iter().all(|measured| measured.interrupted && measured.scheduled() == 0) {
            return Err(ProblemCode::Interrupted.because("interrupted before anything was measured").into());
        }
        for (measured, error) in sent.iter_mut().zip(errors) {
            measured.generators.iter_mut().for_each(|one| one.started_late = Span(*one.started_late + error));
        }
        let had_failures = sent.iter().any(|measured| measured.observed(None).failed > 0);
        servers.iter().for_each(|host| host.line.stop(had_failures));
        let sights: Vec<Attempt<Sight>> = gather::<_, Trouble>(&lines(&servers), interrupted, || Ok(()))?;
        let seen =
            |(host, sight): (_, Attempt<Sight>)| Ok((host, sight.map_err(|crash| Upset::Crash(on(host, crash)))?));
        let servers = servers.into_iter().zip(sights).map(seen).collect::<Result<_, Upset>>()?;
        Ok(Views { servers, generators: generators.into_iter().zip(sent).collect() })
    }
}

fn lines<'a: 'b, 'b>(hosts: impl IntoIterator<Item = &'b &'a Host>) -> Vec<&'a Line> {
    hosts.into_iter().map(|host| &host.line).collect()
}

/// Gives each the same moment, by its own clock. Returns by how much each clock may be misjudged.
fn begin(lines: &[&Line]) -> Result<Vec<Duration>, Trouble> {
    let farthest = lines.iter().map(|line| line.read(Link::round_trip)).max().unwrap_or_default();
    let moment = Instant::now() + HEAD_START + FOR_EACH * lines.len() as u32 + 2 * farthest;
    let tell = |line: &&Line| {
        let (time, error) = line.read(|link| link.their_time(moment));
        line.order(Order::Go(time))?;
        Ok(error)
    };
    lines.iter().map(tell).collect()
}
