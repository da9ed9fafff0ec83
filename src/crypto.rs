//! The one place that names a crypto back end. With both features on, aws-lc-rs is used.

// rustls deprecates its ring provider for lacking post-quantum key exchange. ring stays the default
// for its size, and the `aws-lc-rs` feature has that exchange.
#![cfg_attr(not(feature = "aws-lc-rs"), allow(deprecated))]

use std::sync::Arc;

#[cfg(feature = "aws-lc-rs")]
use aws_lc_rs as backend;
#[cfg(all(feature = "ring", not(feature = "aws-lc-rs")))]
use ring as backend;
use rustls::crypto::CryptoProvider;
#[cfg(feature = "aws-lc-rs")]
use rustls::crypto::aws_lc_rs::default_provider;
#[cfg(all(feature = "ring", not(feature = "aws-lc-rs")))]
use rustls::crypto::ring::default_provider;

use crate::Error;

/// A provider of our own, so that the process-wide one is neither read nor installed.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(default_provider())
}

pub(crate) fn sha256(data: &[u8]) -> [u8; 32] {
    let mut digest = [0; 32];
    digest.copy_from_slice(backend::digest::digest(&backend::digest::SHA256, data).as_ref());
    digest
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let filled = default_provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| Error::crypto(rustls::Error::FailedToGetRandomBytes))?;
    Ok(bytes)
}

/// A generator for jitter, seeded by the system so that nodes from one image do not move in step.
pub(crate) fn jitter() -> fastrand::Rng {
    match random() {
        Ok(seed) => fastrand::Rng::with_seed(u64::from_le_bytes(seed)),
        Err(_) => fastrand::Rng::new(),
    }
}
