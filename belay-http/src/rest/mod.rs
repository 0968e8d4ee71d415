//! The REST service. It translates requests into a governor's calls, and decides nothing about them.

mod agent;
mod answer;
mod erasure;
mod evidence;
mod gateway;
mod idempotency;
mod limiter;
mod middleware;
mod operator;
mod permit;
mod routes;
mod search;
mod server;
mod state;
mod undo;

use std::fmt;
use std::time::Duration;

use axum::Router;
use belay::{Code, Error, Sessions, SigningKey};
use tokio::net::TcpListener;

use self::limiter::ConcurrencyLimiter;
use self::state::{Metrics, RestState};
use crate::auth::Auth;

const BODY_BYTES_MAX: usize = 10_000_000;
const SECRET_BYTES_MIN: usize = 16;

/// A governor's tools, sessions and operator powers over REST. `/openapi.json` describes the routes.
///
/// ```no_run
/// use belay::{Governor, Sessions};
/// use belay_http::{Auth, Rest};
///
/// # async fn example(governor: Governor) -> Result<(), belay::Error> {
/// let auth = Auth::builder("https://id.example.org", "belay", "jwks.json").build()?;
/// let app = axum::Router::new().nest("/belay", Rest::new(Sessions::new(governor), auth).router()?);
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Rest {
    state: RestState,
    /// The routes of [`Rest::with_routes`].
    extra_routes: Router,
}

impl Rest {
    /// Serves these sessions to the callers that `auth` knows. The governor's `access` rules say what each may use.
    /// Callers choose their sessions, so each that is resumed is [upgraded](Sessions::upgrading).
    pub fn new(sessions: Sessions, auth: Auth) -> Self {
        let state = RestState {
            sessions: sessions.upgrading(),
            auth,
            operator_role: "operator".into(),
            body_bytes_max: 1 << 20,
            body_timeout: Duration::from_secs(10),
            evidence_key: None,
            metrics: None,
            limiter: ConcurrencyLimiter::default(),
            operators_limiter: ConcurrencyLimiter::default(),
        };
        Self { state, extra_routes: Router::new() }
    }

    /// Names the role that the routes under `/v1/operator` need, by default `operator`.
    pub fn operator_role(mut self, role: impl Into<String>) -> Self {
        self.state.operator_role = role.into();
        self
    }

    /// Sets the largest body, by default 1 MiB and at most 10,000,000 bytes.
    pub fn body_bytes_max(mut self, body_bytes_max: usize) -> Self {
        self.state.body_bytes_max = body_bytes_max;
        self
    }

    /// Sets the time that a body has to arrive in, by default ten seconds.
    pub fn body_timeout(mut self, body_timeout: Duration) -> Self {
        self.state.body_timeout = body_timeout;
        self
    }

    /// Sets the key that signs evidence. Without one, none is exported.
    pub fn evidence_key(mut self, key: SigningKey) -> Self {
        self.state.evidence_key = Some(key);
        self
    }

    /// Serves `render`'s Prometheus text at `/metrics`, to whoever has `secret` as their bearer token.
    pub fn metrics(mut self, secret: impl Into<String>, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.state.metrics = Some(Metrics { secret: secret.into(), render: Box::new(render) });
        self
    }

    /// Puts more routes behind the same tokens and limits, such as the MCP proxy's. Their requests have
    /// the caller's [`Principal`](belay::Principal) as an extension.
    pub fn with_routes(self, routes: Router) -> Self {
        Self { extra_routes: self.extra_routes.merge(routes), ..self }
    }

    /// Returns the routes, for a host to mount.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn router(self) -> Result<Router, Error> {
        let Self { state, extra_routes } = self;
        // Checks that a token could carry the role.
        belay::Principal::new("operator")?.with_roles([&state.operator_role])?;
        if !(1..=BODY_BYTES_MAX).contains(&state.body_bytes_max) {
            let message = format!("the limit on a body is out of range; give 1 to {BODY_BYTES_MAX} bytes");
            return Err(Error::new(Code::InvalidRequest, message));
        }
        if state.metrics.as_ref().is_some_and(|metrics| metrics.secret.len() < SECRET_BYTES_MIN) {
            let message =
                format!("the secret for metrics could be guessed; use at least {SECRET_BYTES_MIN} random characters");
            return Err(Error::new(Code::InvalidRequest, message));
        }
        Ok(routes::router(state, extra_routes))
    }

    /// Serves plain HTTP/1.1 until `stop`. It then takes no new request, and gives those under way 30 seconds.
    /// If the future is dropped, calls in flight go on for as long as the runtime does.
    ///
    /// # Errors
    /// As for [`Rest::router`].
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let sessions = self.state.sessions.clone();
        server::serve(self.router()?.fallback(routes::unknown), listener, stop, sessions.drain()).await;
        Ok(())
    }
}

impl fmt::Debug for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rest").field("auth", &self.state.auth).finish_non_exhaustive()
    }
}
