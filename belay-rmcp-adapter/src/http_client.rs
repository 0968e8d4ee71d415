//! The HTTP client with which servers and their authorization servers are reached.

use std::error::Error as _;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, Url};

const USER_AGENT: &str = concat!("belay/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A request on a connection that the server is just closing is lost, so idle ones are dropped
/// before the five seconds after which common servers do.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns a builder for an HTTP client of `url` that never retries a request and follows no redirect.
///
/// The client trusts no certificate if `url` is plain HTTP, and uses no proxy if it is on `localhost`, `127.0.0.1` or
/// `[::1]`. If the process has no default `rustls` provider yet, this installs `ring`'s.
pub fn client(url: &Url) -> ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but a host can install another provider")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if the host has chosen a provider already.
    provider.install_default().ok();
    let mut client = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT);
    if url.scheme() == "http" {
        // Reading the system's certificates is slow, and fails where there are none.
        client = client.tls_certs_only([]);
    }
    if is_loopback(url) {
        client = client.no_proxy();
    }
    client
}

/// Describes an HTTP error by its innermost cause. The text leaves out the URL, which may hold a credential.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

/// Reads a whole body, or returns `None` as soon as it is longer than `bytes_max`.
pub(crate) async fn read_body(response: &mut Response, bytes_max: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > bytes_max {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
