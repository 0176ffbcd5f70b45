//! Decides whether a request of an open load is sent at its scheduled time or waits for a connection, and whether
//! that wait is the server's doing or the generator's lag. Either way the wait is part of the request's latency.

use std::time::Duration;

use corewise_model::measurement::SendBlocker;

use crate::catch_up::CatchUp;
use crate::dispatch::Dispatcher;
use crate::pool::Pool;
use crate::pool_growth::PoolGrowth;

/// A shorter wait for the pool to grow is ordinary lag, and is not reported separately.
const MIN_REPORTED_WAIT: Duration = Duration::from_millis(20);

/// Why a request is held back after its scheduled time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// The user's cap on connections is reached.
    ConnectionCap,
    /// The loop is catching up with the connections that it has; see [`CatchUp`].
    CatchUp,
    /// Every connection is busy, and no further handshake may begin yet; see [`PoolGrowth`].
    PoolGrowth,
}

pub struct Admission {
    /// Why the next request is waiting, if it is.
    pub hold: Option<Hold>,
    pub growth: PoolGrowth,
    catch_up: CatchUp,
    /// The user's cap, in requests.
    max_in_flight: Option<usize>,
    /// Whether requests follow a schedule and may take any connection. Only then are new connections held back.
    shares_pool: bool,
    /// When a request last waited because of the server, and why.
    server_wait: (Duration, Option<Hold>),
    /// When a request last waited because the pool was too small.
    pool_wait: Duration,
}

impl Admission {
    pub fn new(max_in_flight: Option<usize>, shares_pool: bool, growth: PoolGrowth) -> Self {
        let (hold, catch_up, server_wait, pool_wait) = Default::default();
        Self { hold, growth, catch_up, max_in_flight, shares_pool, server_wait, pool_wait }
    }

    /// Forgets the times of the last turn, since the clock starts again.
    pub fn start_turn(&mut self) {
        (self.hold, self.catch_up, self.server_wait, self.pool_wait) = Default::default();
        self.growth.start_turn();
    }

    /// Whether the request that was scheduled at `scheduled_at` may be sent `now`. `is_saturated` is whether the
    /// loop's own CPU is.
    #[inline]
    pub fn admit(
        &mut self,
        scheduled_at: Duration,
        now: Duration,
        is_saturated: bool,
        dispatcher: &Dispatcher,
        pool: &mut Pool,
    ) -> bool {
        if self.is_held_by_server(now, is_saturated) {
            self.server_wait = (now, self.hold);
        } else if self.hold == Some(Hold::PoolGrowth) && !is_saturated {
            self.pool_wait = now;
        }
        let in_flight = dispatcher.in_flight();
        self.hold = if self.max_in_flight.is_some_and(|max| in_flight >= max) {
            Some(Hold::ConnectionCap)
        } else if !self.shares_pool {
            None
        } else if pool.has_handshakes() {
            let needs_connection = !pool.has_available(dispatcher.choose(scheduled_at, 0));
            (needs_connection && !self.growth.may_open(now, pool)).then_some(Hold::PoolGrowth)
        } else {
            let may_hold = in_flight == pool.connections() && self.max_in_flight.is_none();
            (may_hold && self.catch_up.holds(now, now - scheduled_at, in_flight)).then_some(Hold::CatchUp)
        };
        self.hold.is_none()
    }

    /// Whether the current hold is the server's doing. It is not in a saturated loop, whose connections are busy with
    /// responses that it has not read yet.
    #[inline]
    pub fn is_held_by_server(&self, now: Duration, is_saturated: bool) -> bool {
        match self.hold.filter(|_| !is_saturated) {
            Some(Hold::ConnectionCap | Hold::CatchUp) => true,
            Some(Hold::PoolGrowth) => !self.growth.would_help(now),
            None => false,
        }
    }

    /// The earliest time at which the server let a request be sent. Any later delay is the generator's lag.
    #[inline]
    pub fn earliest_send(&self, scheduled_at: Duration) -> Duration {
        scheduled_at.max(self.server_wait.0)
    }

    /// Whether a request that is sent now has waited because the pool was too small.
    #[inline]
    pub fn waited_for_pool(&self, scheduled_at: Duration) -> bool {
        scheduled_at < self.pool_wait
    }

    /// What to report as having delayed a request that is sent `now`, if anything.
    #[inline]
    pub fn blocker(&self, scheduled_at: Duration, now: Duration) -> Option<SendBlocker> {
        let (server_wait, reason) = self.server_wait;
        if scheduled_at < server_wait && reason == Some(Hold::ConnectionCap) {
            Some(SendBlocker::Connections)
        } else if scheduled_at + MIN_REPORTED_WAIT < self.pool_wait && server_wait + MIN_REPORTED_WAIT < now {
            Some(SendBlocker::Handshakes)
        } else {
            None
        }
    }
}
