//! A loop's part in a trial: its preparation, its turns and its result.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{io, mem};

use corewise_model::cpus::CpuList;
use corewise_model::load::Load;
use corewise_model::measurement::{EventLoopStats, Measurement, TlsStats};
use corewise_model::trial::TrialPurpose;
use corewise_model::units::{Count, Share, Span};
use corewise_workload::source::Source;
use corewise_workload::source_factory::SourceFactory;

use super::EventLoop;
use crate::admission::Admission;
use crate::coalescing::Coalescing;
use crate::connection::ResponseSink;
use crate::dispatch::Dispatcher;
use crate::job::{GeneratorJob, LoopTrial, StopFlags};
use crate::loop_state::{LoopState, close_stale};
use crate::pacer::Pacer;
use crate::pool_growth::PoolGrowth;
use crate::preconnect::{self, PoolSize};
use crate::recorder::Recorder;
use crate::streams::StreamTracker;
use crate::ticks::TickRecorder;
use crate::transport::BUFFER_BYTES;
use crate::turn::Turn;

impl<'a> EventLoop<'a> {
    /// Prepares one loop for a trial, which includes opening its first connections if they need handshakes.
    pub fn new(
        job: &'a GeneratorJob,
        trial: LoopTrial,
        sources: &SourceFactory,
        state: LoopState,
        stop: &'a StopFlags,
    ) -> io::Result<Self> {
        let LoopState { mut pool, mut poller, mut sink, throttle, mut fastest_handshake } = state;
        let (load, share, seed) = (trial.spec.load, trial.assignment.share, trial.spec.seed);
        let (size, addresses, mut read_buffer) =
            (job.initial_pool_size(&trial), &job.target.addresses, vec![0; BUFFER_BYTES]);
        pool.set_routes(job.routes(load));
        if trial.spec.purpose == TrialPurpose::Setup {
            pool.forgo_websockets();
        }
        sink.iter_mut().try_for_each(|sink| close_stale(&mut pool, &mut poller, sink, &mut read_buffer))?;
        if let (Load::Connections(_), Some(PoolSize::Exactly(count))) = (load, size) {
            pool.shrink_to(count);
        }
        let kept = pool.connections();
        if let Some(size) = size.filter(|_| pool.has_handshakes()) {
            let upgrades = sources.upgrade_requests(share, seed);
            fastest_handshake =
                preconnect::open(&mut pool, &mut poller, size, upgrades, &stop.abandon)?.or(fastest_handshake);
        }
        let mut recorder = Recorder::new(&trial.spec, &job.workload, addresses);
        recorder.preconnected(pool.connections().saturating_sub(kept));
        let own_share = Share::of(share.width as f64, share.of as f64);
        recorder.ticks = trial.ticks.map(|out| TickRecorder::new(out, own_share, job.workload.classes().len()));
        let source_load = job.source_load(load, share, pool.streams());
        let source = match sink {
            Some(ResponseSink { mut source, .. }) => {
                let parked = sources.set_load(&mut source, source_load, share, seed).map_err(io::Error::other)?;
                parked.into_iter().for_each(|client| pool.close_client(client));
                source
            }
            None => sources.source(source_load, share, seed).map_err(io::Error::other)?,
        };
        let streams = StreamTracker::new(&job.workload).filter(|_| trial.spec.purpose != TrialPurpose::Setup);
        let may_wait = load.is_paced() && job.may_wait_for_connection(pool.has_handshakes());
        let growth = PoolGrowth::new(pool.connections(), fastest_handshake);
        let max_in_flight = job.connection_cap(share).filter(|_| load.is_paced()).map(|cap| cap * pool.streams());
        Ok(Self {
            job,
            stop,
            sink: ResponseSink::new(source, streams),
            pool,
            pacer: Pacer::new(poller, trial.assignment.may_spin),
            dispatcher: Dispatcher::new(job.target.dispatch, load, job.has_clients(), addresses.len()),
            admission: Admission::new(max_in_flight, may_wait, growth),
            throttle: job.throttle(load, share).after(&throttle),
            coalescing: Coalescing::default(),
            recorder,
            read_buffer,
            next_tick: Duration::ZERO,
            earliest_deadline: Duration::ZERO,
            gives_up_at: Duration::MAX,
            unflushed: None,
            ends_when_sent: trial.spec.ends_when_sent(),
            waiting: VecDeque::new(),
            started_late: Duration::ZERO,
            has_timeout: false,
            share,
            min_latency: trial.min_latency,
            spec: trial.spec,
        })
    }

    /// Runs one turn from `start`, and waits for its responses. Returns whether any request timed out.
    pub fn run_turn(&mut self, turn: Turn, start: Instant) -> io::Result<bool> {
        match turn.preparation {
            None => return self.send_load(turn, start),
            Some(preparation) if !self.sink.source.prepare(preparation, self.min_latency) => return Ok(false),
            Some(_) => {}
        }
        // These visitors do not think, so they are a closed loop.
        let throttle = self.job.throttle(Load::Connections(Count(1)), self.share);
        let usual = (mem::replace(&mut self.throttle, throttle), mem::replace(&mut self.ends_when_sent, true));
        let has_timeout = self.send_load(turn, start);
        (self.throttle, self.ends_when_sent) = usual;
        has_timeout
    }

    /// Ends the trial. `cpus` are the thread's, for the result.
    pub fn finish(self, cpus: CpuList) -> io::Result<(Measurement, LoopState)> {
        let Self { job, mut sink, mut pool, pacer: Pacer { now, cpu, poller, .. }, throttle, .. } = self;
        let (host, busy, started_late) = (job.host.clone(), cpu.busy(), Span(self.started_late));
        let stats = |lag| EventLoopStats { host, cpus, lag, busy, cpu_wait: cpu.cpu_wait(), started_late };
        let mut measurement = self.recorder.finish(stats);
        if self.ends_when_sent {
            measurement.duration = measurement.duration.min(Span(now));
        }
        measurement.tls = pool.take_tls_stats().map(|stats| TlsStats { error: sink.tls_error.take(), ..stats });
        pool.tokens().for_each(|token| pool.learn_stream_limit(token));
        measurement.stream_limit = job.options.streams.and(pool.stream_limit()).map(|streams| streams as u32);
        measurement.streams = sink.streams.as_ref().filter(|it| it.reads_content()).map(|streams| streams.counts);
        measurement.unmatched_messages = Some(sink.unmatched_messages).filter(|&count| count > 0);
        measurement.halt = sink.source.halt().cloned();
        measurement.fidelity = sink.source.finish()?;
        let fastest_handshake = self.admission.growth.fastest_handshake();
        Ok((measurement, LoopState { pool, poller, sink: Some(sink), throttle, fastest_handshake }))
    }
}
