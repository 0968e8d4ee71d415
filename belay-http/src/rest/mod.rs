//! The REST service. It translates requests into a governor's calls, and decides nothing about them.

mod agent;
mod answer;
mod evidence;
mod gateway;
mod idempotency;
mod limiter;
mod middleware;
mod operator;
mod routes;
mod server;

use std::fmt;
use std::time::Duration;

use axum::Router;
use belay::{Code, Error, Sessions, SigningKey};
use tokio::net::TcpListener;

use self::limiter::ConcurrencyLimiter;
use crate::Auth;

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
    sessions: Sessions,
    auth: Auth,
    operator_role: String,
    body_bytes_max: usize,
    body_timeout: Duration,
    evidence_key: Option<SigningKey>,
    metrics: Option<Metrics>,
    hosts_routes: Router,
    limiter: ConcurrencyLimiter,
    operators_limiter: ConcurrencyLimiter,
}

struct Metrics {
    secret: String,
    render: Box<dyn Fn() -> String + Send + Sync>,
}

impl Rest {
    /// Serves these sessions to the callers that `auth` knows. The governor's `access` rules say what each may use.
    pub fn new(sessions: Sessions, auth: Auth) -> Self {
        Self {
            sessions,
            auth,
            operator_role: "operator".into(),
            body_bytes_max: 1 << 20,
            body_timeout: Duration::from_secs(10),
            evidence_key: None,
            metrics: None,
            hosts_routes: Router::new(),
            limiter: ConcurrencyLimiter::default(),
            operators_limiter: ConcurrencyLimiter::default(),
        }
    }

    /// Names the role that the routes under `/v1/operator` need, by default `operator`.
    pub fn operator_role(self, role: impl Into<String>) -> Self {
        Self { operator_role: role.into(), ..self }
    }

    /// Sets the largest body, by default 1 MiB and at most 10,000,000 bytes.
    pub fn body_bytes_max(self, body_bytes_max: usize) -> Self {
        Self { body_bytes_max, ..self }
    }

    /// Sets the time that a body has to arrive in, by default ten seconds.
    pub fn body_timeout(self, body_timeout: Duration) -> Self {
        Self { body_timeout, ..self }
    }

    /// Sets the key that signs evidence. Without one, none is exported.
    pub fn evidence_key(self, key: SigningKey) -> Self {
        Self { evidence_key: Some(key), ..self }
    }

    /// Serves `render`'s Prometheus text at `/metrics`, to whoever has `secret` as their bearer token.
    pub fn metrics(self, secret: impl Into<String>, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { metrics: Some(Metrics { secret: secret.into(), render: Box::new(render) }), ..self }
    }

    /// Puts more routes behind the same tokens and limits, such as the MCP proxy's. Their requests have
    /// the caller's [`Principal`](belay::Principal) as an extension.
    pub fn with_routes(self, routes: Router) -> Self {
        Self { hosts_routes: self.hosts_routes.merge(routes), ..self }
    }

    /// Returns the routes, for a host to mount.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn router(self) -> Result<Router, Error> {
        belay::Principal::new("operator")?.with_roles([&self.operator_role])?;
        let flaw = if !(1..=BODY_BYTES_MAX).contains(&self.body_bytes_max) {
            format!("the limit on a body is out of range; give 1 to {BODY_BYTES_MAX} bytes")
        } else if self.metrics.as_ref().is_some_and(|metrics| metrics.secret.len() < SECRET_BYTES_MIN) {
            format!("the secret for metrics could be guessed; use at least {SECRET_BYTES_MIN} random characters")
        } else {
            return Ok(routes::router(self));
        };
        Err(Error::new(Code::InvalidRequest, flaw))
    }

    /// Serves plain HTTP/1.1 until `stop`. It then takes no new request, and gives those under way 30 seconds.
    /// If the future is dropped, calls in flight go on for as long as the runtime does.
    ///
    /// # Errors
    /// As for [`Rest::router`].
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let sessions = self.sessions.clone();
        server::serve(self.router()?.fallback(routes::unknown), listener, stop, sessions.drain()).await;
        Ok(())
    }
}

impl fmt::Debug for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rest").field("auth", &self.auth).finish_non_exhaustive()
    }
}
