//! Decides where an HTTP request may go, hop by hop.
//!
//! An identity's headers go to the origin of `server.url` and to no other. A redirect that would
//! take them elsewhere is refused, not followed without them: the answers would be those for an anonymous caller.

use std::time::Duration;

use belay_rmcp_adapter::probe::{Place, describe};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Certificate, Client, ClientBuilder};
use url::{Host, Url};

use crate::contract::{Contract, Correlation, HttpAudit, Strings};

const REDIRECTS_MAX: usize = 5;
/// Where systems keep their certificates when no variable says otherwise.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Clone)]
pub(super) struct HttpTarget {
    url: Url,
    allowed: Allowed,
    follows_redirects: bool,
    verifies_tls: bool,
}

#[derive(Clone)]
enum Allowed {
    Hosts(Vec<Host>),
    Origins(Vec<Url>),
}

impl Allowed {
    fn hosts(contract: &Contract) -> Self {
        let names = contract.server.allowed_hosts.iter().chain(&contract.safety.target_allowlist);
        Self::Hosts(names.filter_map(|name| belay_http::host(name).ok()).collect())
    }

    fn origins(contract: &Contract) -> Option<Self> {
        let origins = &contract.server.http_destination.as_ref()?.allowed_origins;
        Some(Self::Origins(origins.iter().filter_map(|origin| origin.parse().ok()).collect()))
    }

    fn check(&self, url: &Url) -> Result<(), String> {
        let (is_listed, what, list) = match self {
            Self::Hosts(hosts) => (
                host(url).is_some_and(|host| hosts.contains(&host)),
                url.host_str().unwrap_or_default().to_owned(),
                "safety.target_allowlist",
            ),
            Self::Origins(origins) => (
                origins.iter().any(|origin| is_same_origin(origin, url)),
                url.origin().ascii_serialization(),
                "server.http_destination.allowed_origins",
            ),
        };
        if is_listed {
            Ok(())
        } else {
            Err(format!("{what} is not allowed; add it to `{list}` if it is yours to test"))
        }
    }
}

impl HttpTarget {
    pub(super) fn new(contract: &Contract) -> Result<Self, String> {
        let server = &contract.server;
        let url = parse(server.url.as_deref().unwrap_or_default())?;
        if server.http_destination.is_some() && (!url.username().is_empty() || url.password().is_some()) {
            return Err("`url` holds a user or a password; put credentials in an identity's headers".into());
        }
        let allowed = Allowed::origins(contract).unwrap_or_else(|| Allowed::hosts(contract));
        allowed.check(&url)?;
        let follows_redirects = server.http_destination.as_ref().is_none_or(|rules| rules.allow_redirects);
        Ok(Self { url, allowed, follows_redirects, verifies_tls: server.verify_tls })
    }

    /// Each connection has a client of its own, so that no two share a socket.
    pub(super) fn place(&self, own: &Strings, session: Option<&str>) -> Result<Place, String> {
        let mut headers = headers(own)?;
        if let Some(session) = session.and_then(|session| HeaderValue::try_from(session).ok()) {
            headers.insert("x-guard-session", session);
        }
        let rules = self.clone();
        let has_credentials = !own.is_empty() || !self.url.username().is_empty();
        let redirects = Policy::custom(move |attempt| match rules.check_hop(&attempt, has_credentials) {
            Ok(()) => attempt.follow(),
            Err(cause) => attempt.error(format!("its redirect was not followed: {cause}")),
        });
        let mut client = client(&self.url).default_headers(headers).redirect(redirects);
        if matches!(self.allowed, Allowed::Origins(_)) {
            client = client.no_proxy();
            let is_set = |name| std::env::var_os(name).is_some();
            if self.url.scheme() == "https" && (is_set("SSL_CERT_FILE") || is_set("SSL_CERT_DIR")) {
                let bundle = BUNDLES.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default();
                client = client.tls_certs_only(Certificate::from_pem_bundle(&bundle).unwrap_or_default());
            }
        }
        let client = client.tls_danger_accept_invalid_certs(!self.verifies_tls).build();
        Ok(Place::Http(self.url.clone(), client.map_err(describe)?))
    }

    fn check_hop(&self, attempt: &Attempt<'_>, has_credentials: bool) -> Result<(), String> {
        let next = attempt.url();
        let cause = if !self.follows_redirects {
            "`allow_redirects` is false"
        } else if attempt.previous().len() > REDIRECTS_MAX {
            "it redirects again and again"
        } else if !matches!(attempt.status().as_u16(), 307 | 308) {
            "it would drop the request's body"
        } else if has_credentials && !is_same_origin(next, &self.url) {
            "it would take the identity's headers to another origin"
        } else if next.scheme() != self.url.scheme() {
            "it changes the scheme"
        } else {
            return self.allowed.check(next);
        };
        Err(format!("{cause}; give the final URL as `server.url`"))
    }
}

/// An observer may be at a listed origin, or on a listed host: it is seldom at the target's port.
pub(super) fn check_observer(contract: &Contract, audit: &HttpAudit) -> Result<(), String> {
    let reset = audit.reset_url.iter().filter(|_| audit.correlation == Correlation::None);
    for url in reset.chain([&audit.events_url]) {
        let url = parse(url)?;
        let is_listed_origin = Allowed::origins(contract).is_some_and(|origins| origins.check(&url).is_ok());
        if !is_listed_origin {
            Allowed::hosts(contract).check(&url)?;
        }
    }
    Ok(())
}

/// Makes a client that follows no redirect.
pub(crate) fn observer_client(contract: &Contract, url: &str, timeout: Duration) -> Result<Client, String> {
    let mut client = client(&parse(url)?).timeout(timeout);
    if contract.server.http_destination.is_some() {
        client = client.no_proxy();
    }
    client.build().map_err(describe)
}

fn client(url: &Url) -> ClientBuilder {
    belay_rmcp_adapter::probe::client(url).referer(false)
}

pub(super) fn headers(own: &Strings) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (at, (name, value)) in own.iter().enumerate() {
        let cause = || format!("header {} is unusable; give a bare name, and a value of one line", at + 1);
        let mut value = HeaderValue::try_from(value).map_err(|_| cause())?;
        value.set_sensitive(true);
        headers.try_append(HeaderName::try_from(name).map_err(|_| cause())?, value).map_err(|_| cause())?;
    }
    Ok(headers)
}

fn parse(url: &str) -> Result<Url, String> {
    url.parse().map_err(|cause| format!("the URL is unusable ({cause}); write it like `https://example.org/mcp`"))
}

fn host(url: &Url) -> Option<Host> {
    belay_http::host(url.host_str()?).ok()
}

fn is_same_origin(one: &Url, other: &Url) -> bool {
    let origin = |url: &Url| Some((url.scheme().to_owned(), host(url)?, url.port_or_known_default()?));
    origin(one).is_some_and(|one| Some(one) == origin(other))
}
