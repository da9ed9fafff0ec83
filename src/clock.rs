//! The two clocks: the wall clock for validity, and a monotonic one for every other wait.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Now {
    /// May step in either direction.
    pub(crate) wall: SystemTime,
    /// Time since an arbitrary start. Never goes back, and stands still during a suspend.
    pub(crate) mono: Duration,
}

impl Now {
    /// The monotonic time at which the wall clock will read `time`, unless it steps.
    pub(crate) fn mono_at(&self, time: SystemTime) -> Duration {
        self.mono + between(self.wall, time)
    }
}

/// Reads both clocks. The monotonic one is tokio's, so that paused tests move it.
#[derive(Clone)]
pub(crate) struct Clock {
    wall: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    start: tokio::time::Instant,
}

impl Clock {
    pub(crate) fn system() -> Self {
        Self::with_wall(SystemTime::now)
    }

    pub(crate) fn with_wall(wall: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        Self { wall: Arc::new(wall), start: tokio::time::Instant::now() }
    }

    pub(crate) fn wall(&self) -> SystemTime {
        clamp((self.wall)())
    }

    pub(crate) fn now(&self) -> Now {
        Now { wall: self.wall(), mono: self.start.elapsed() }
    }

    pub(crate) async fn sleep_until(&self, mono: Duration) {
        tokio::time::sleep_until(self.start + mono).await;
    }
}

/// The time from `earlier` to `later`, or zero if they are the other way round.
pub(crate) fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}

/// Keeps a time within 1970 to 9999, where formatting and arithmetic cannot fail.
pub(crate) fn clamp(time: SystemTime) -> SystemTime {
    time.clamp(UNIX_EPOCH, UNIX_EPOCH + Duration::from_secs(END_OF_9999))
}

pub(crate) fn from_unix(seconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(u64::try_from(seconds).unwrap_or(0).min(END_OF_9999))
}

pub(crate) fn to_unix(time: SystemTime) -> Duration {
    between(UNIX_EPOCH, time)
}

/// The longest sleep: how late a clock step, or a changed file, can be noticed.
pub(crate) const WAKE_UP: Duration = Duration::from_secs(30);

const END_OF_9999: u64 = 253_402_300_799;
