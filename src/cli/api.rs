//! What the commands need of the API beyond what a manager does.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

use crate::backoff::Retry;
use crate::clock::{Clock, WAKE_UP};
use crate::cluster::{Api, ApiError, Selection, Source};
use crate::{Error, crypto, files};

impl<T> Selection<T> {
    pub(crate) fn labels(mut self, selector: Option<&str>) -> Self {
        self.labels = selector.map(str::to_owned);
        self
    }

    /// From the API server's cache, which may lag a little and gives no pages.
    pub(crate) fn cached(mut self) -> Self {
        self.is_cached = true;
        self
    }
}

impl Api {
    /// A client that repeats a call when the server asks for that with Retry-After, as often as
    /// kubectl does. It suits a command that has no retry loop of its own.
    pub(crate) fn with_retries(source: Source, provider: Arc<CryptoProvider>) -> Self {
        Self::retrying(source, provider, 10)
    }

    /// Looks for changed credential files at each wake-up. It never ends.
    pub(crate) async fn refresh_credentials(self) {
        loop {
            tokio::time::sleep(WAKE_UP).await;
            let api = self.clone();
            // The next call reports credentials that cannot be read.
            let _ = files::off_runtime(move || api.reread()).await;
        }
    }
}

/// Starts a list and its watch again whenever they fail, with a growing pause. It never ends.
pub(super) async fn keep_trying(attempt: impl AsyncFn() -> ApiError) {
    let clock = Clock::system();
    let mut retry = Retry::default();
    let mut rng = crypto::jitter();
    loop {
        let error = attempt().await;
        clock.sleep_until(retry.fail(clock.now().mono, rng.f64(), error.retry_after())).await;
    }
}

/// The cause and the cure.
pub(super) fn describe(error: ApiError) -> String {
    Error::from(error).to_string()
}
