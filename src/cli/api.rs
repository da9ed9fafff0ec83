//! What the commands need of the API beyond what a manager does.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

use crate::clock::WAKE_UP;
use crate::cluster::{Api, Selection, Source};
use crate::files;

impl<T> Selection<T> {
    pub(crate) fn labels(mut self, selector: Option<&str>) -> Self {
        self.labels = selector.map(str::to_owned);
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
