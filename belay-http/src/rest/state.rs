//! The settings and counters that all routes share.

use std::time::Duration;

use belay::{Sessions, SigningKey};

use super::limiter::ConcurrencyLimiter;
use crate::auth::Auth;

pub(super) struct RestState {
    pub(super) sessions: Sessions,
    pub(super) auth: Auth,
    pub(super) operator_role: String,
    pub(super) body_bytes_max: usize,
    pub(super) body_timeout: Duration,
    pub(super) evidence_key: Option<SigningKey>,
    pub(super) metrics: Option<Metrics>,
    pub(super) limiter: ConcurrencyLimiter,
    /// Separate from `limiter`, so that agents at their limit cannot lock an operator out.
    pub(super) operators_limiter: ConcurrencyLimiter,
}

/// What `/metrics` needs.
pub(super) struct Metrics {
    /// The bearer token that a scraper must send.
    pub(super) secret: String,
    pub(super) render: Box<dyn Fn() -> String + Send + Sync>,
}
