//! Posts a call to one checked target, once.
//!
//! Each target has a client, and so a pool, of its own. A connection never serves another name than
//! its certificate was checked for, nor a target that was not granted its address.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use belay::exact::Json;
use belay::{CallError, Code, Request};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use reqwest::{Certificate, Client, StatusCode};
use url::Url;

use super::answer;
use super::resolve::{CheckedResolver, Forbidden};

pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// For the look-up, all the addresses and the handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A request on a connection that the server is just closing is lost, so idle ones are dropped
/// before the five seconds after which common servers do.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Endpoint {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) roots: Option<Vec<Certificate>>,
    pub(super) checked_resolver: CheckedResolver,
    pub(super) response_bytes_max: usize,
    pub(super) timeout: Option<Duration>,
    /// Made for the first call, because reading the system's certificates is slow.
    pub(super) client: OnceLock<Client>,
}

impl Endpoint {
    pub(super) async fn call(&self, request: &Request) -> Result<Json, CallError> {
        let mut post = self.client().map_err(failure)?.post(self.url.clone());
        post = post.header(CONTENT_TYPE, "application/json").header(ACCEPT, "application/json");
        if let Some(key) = request.idempotency_key() {
            post = post.header(IDEMPOTENCY_KEY, key);
        }
        if let Some(timeout) = self.timeout {
            post = post.timeout(timeout);
        }
        let post = post.headers(self.headers.clone()).body(request.exact_args().to_vec());
        let mut response = post.send().await.map_err(failure)?;

        let status = response.status();
        if !status.is_success() {
            return Err(answer::refusal(status, response.headers(), std::time::SystemTime::now()));
        }
        if status == StatusCode::NO_CONTENT {
            return Ok(Json::Null);
        }
        let read = async {
            answer::check_type(response.headers())?;
            answer::check_size(response.content_length().unwrap_or(0), self.response_bytes_max)?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(lost)? {
                answer::check_size((body.len() + chunk.len()) as u64, self.response_bytes_max)?;
                body.extend_from_slice(&chunk);
            }
            answer::parse(&body)
        };
        read.await.map_err(|error| error.with_status(status.as_u16()))
    }

    fn client(&self) -> reqwest::Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but a host can install another provider")]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only if the host has chosen a provider already.
        provider.install_default().ok();
        let mut builder = Client::builder()
            .dns_resolver(self.checked_resolver.clone())
            // A proxy would resolve the name itself, and so bypass the check of addresses.
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .http1_only()
            .user_agent(concat!("belay/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if self.roots.is_some() || self.url.scheme() == "http" {
            builder = builder.tls_certs_only(self.roots.clone().unwrap_or_default());
        }
        let client = builder.build()?;
        Ok(self.client.get_or_init(|| client))
    }
}

/// Classifies an error. A failure to connect means "not sent", since nothing is written before the TLS handshake ends.
fn failure(error: reqwest::Error) -> CallError {
    if let Some(forbidden) = causes(&error).find(|cause| cause.is::<Forbidden>()) {
        return CallError::not_sent(forbidden).with_code(Code::OutboundTargetRejected);
    }
    if error.is_connect() || error.is_builder() { describe(CallError::not_sent, error) } else { lost(error) }
}

fn lost(error: reqwest::Error) -> CallError {
    describe(CallError::lost, error)
}

/// Gives the innermost cause, and never the URL, which may hold a credential.
fn describe(kind: fn(String) -> CallError, error: reqwest::Error) -> CallError {
    let error = error.without_url();
    let code = if error.is_timeout() { Code::UpstreamTimeout } else { Code::UpstreamUnavailable };
    kind(causes(&error).last().map(ToString::to_string).unwrap_or_default()).with_code(code)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |cause| (*cause).source())
}
