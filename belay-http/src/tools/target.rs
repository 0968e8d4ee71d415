//! Where one tool is, and what is allowed on the way there.
//!
//! Credentials go to the target and nowhere else: not into messages or `Debug`.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay::{Code, Error};
use reqwest::Certificate;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use super::address;
use super::endpoint::{Endpoint, IDEMPOTENCY_KEY};
use super::resolve::{CheckedResolver, Resolver};

const HOST_BYTES_MAX: usize = 253;
const RESPONSE_BYTES_CEILING: usize = 10_000_000;
/// These frame the message, choose the server or deduplicate, and so are not the user's to set.
const RESERVED: [&str; 6] =
    ["connection", "content-length", "content-type", "host", IDEMPOTENCY_KEY, "transfer-encoding"];

/// The URL of one tool. By default it must be HTTPS, at public addresses only.
#[derive(Clone)]
#[must_use]
pub struct Target {
    url: String,
    headers: Vec<(String, String)>,
    allow_http: bool,
    allow_addresses: Vec<String>,
    roots: Option<Vec<u8>>,
    response_bytes_max: usize,
    timeout: Option<Duration>,
}

impl Target {
    /// Takes an absolute URL with no user, password or fragment. It is checked when the tools are built.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            headers: Vec::new(),
            allow_http: false,
            allow_addresses: Vec::new(),
            roots: None,
            response_bytes_max: 1 << 20,
            timeout: None,
        }
    }

    /// Adds a header to each request. Its value is never printed or recorded.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Accepts an `http` URL, over which arguments and headers travel in the clear.
    pub fn allow_http(self) -> Self {
        Self { allow_http: true, ..self }
    }

    /// Lets this target alone be at addresses that are not public, such as `127.0.0.1` or `10.1.0.0/16`.
    pub fn allow_addresses(mut self, ranges: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allow_addresses.extend(ranges.into_iter().map(Into::into));
        self
    }

    /// Trusts the certificates in this PEM text, in place of the system's.
    pub fn roots(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Sets the largest answer, from 1 to 10,000,000 bytes. The default is 1 MiB.
    pub fn response_bytes_max(self, bytes: usize) -> Self {
        Self { response_bytes_max: bytes, ..self }
    }

    /// Gives up on a request after this long. By default only the governor's deadline applies, after
    /// which a mutation's late answer is still recorded.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(super) fn check(self, hosts: Option<&[Host]>, resolver: Arc<dyn Resolver>) -> Result<Endpoint, Error> {
        let range = |text: &String| {
            let remedy = "write an address such as `127.0.0.1`, or the start of a range such as `10.1.0.0/16`";
            address::range(text).ok_or_else(|| invalid(format!("{text:?} in `allow_addresses` is unusable; {remedy}")))
        };
        let granted: Arc<[_]> = self.allow_addresses.iter().map(range).collect::<Result<_, _>>()?;
        let (url, host) = self.url()?;
        if hosts.is_some_and(|hosts| !hosts.contains(&host)) {
            return Err(rejected(format!("{host} is not in `allowed_hosts`; add it there, or correct the URL")));
        }
        // An IP address in the URL never reaches the resolver, so it is checked here.
        match host {
            Host::Domain(_) => Ok(()),
            Host::Ipv4(literal) => address::check(literal.into(), &granted),
            Host::Ipv6(literal) => address::check(literal.into(), &granted),
        }
        .map_err(rejected)?;
        if !(1..=RESPONSE_BYTES_CEILING).contains(&self.response_bytes_max) {
            return Err(invalid(format!("`response_bytes_max` is out of range; give 1 to {RESPONSE_BYTES_CEILING}")));
        }
        if self.timeout == Some(Duration::ZERO) {
            return Err(invalid("no tool can answer in no time; give a longer time-out"));
        }
        let roots = self.roots.as_deref().map(|pem| {
            let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
            roots.ok_or_else(|| invalid("its roots hold no certificate; give them in PEM form"))
        });
        Ok(Endpoint {
            headers: self.headers()?,
            roots: roots.transpose()?,
            checked_resolver: CheckedResolver { resolver, granted },
            response_bytes_max: self.response_bytes_max,
            timeout: self.timeout,
            client: OnceLock::new(),
            url,
        })
    }

    fn url(&self) -> Result<(Url, Host), Error> {
        let unusable =
            |cause: &dyn fmt::Display| invalid(format!("its URL is unusable ({cause}); write it as https://HOST/PATH"));
        let mut url = Url::parse(&self.url).map_err(|cause| unusable(&cause))?;
        match url.scheme() {
            "https" => {}
            "http" if self.allow_http => {}
            "http" => return Err(rejected("its URL is not encrypted; use https, or set `allow_http`".into())),
            _ => return Err(unusable(&"it is not HTTP")),
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("its URL holds a user or a password; put credentials in a header"));
        }
        if url.fragment().is_some() {
            return Err(invalid("its URL has a fragment, which is never sent; remove the `#` and what follows"));
        }
        let host = host(url.host_str().unwrap_or_default())?;
        url.set_host(Some(&host.to_string())).map_err(|cause| unusable(&cause))?;
        Ok((url, host))
    }

    fn headers(&self) -> Result<HeaderMap, Error> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let name = HeaderName::try_from(name)
                .map_err(|_| invalid("a header's name is unusable; give it without the `:` and the value"))?;
            if RESERVED.contains(&name.as_str()) {
                return Err(invalid(format!("Belay sets the header `{name}` itself; remove it")));
            }
            let mut value = HeaderValue::try_from(value).map_err(|_| {
                invalid(format!("the header `{name}` has a line break or a control character; remove it"))
            })?;
            value.set_sensitive(true);
            headers.try_append(name, value).map_err(|_| invalid("it has too many headers; remove some"))?;
        }
        Ok(headers)
    }
}

/// Parses a host name or an IP address into its canonical form: ASCII, lower case, and with no dot at the end.
///
/// [`HttpToolsBuilder::allowed_hosts`](crate::HttpToolsBuilder::allowed_hosts) compares hosts in this form. Use it to
/// make an allowlist of your own agree with that one. An IPv6 address may be given with or without its brackets.
///
/// ```
/// assert_eq!(belay_http::host("Billing.Example.COM.")?, belay_http::host("billing.example.com")?);
/// assert!(belay_http::host("*.example.com").is_err());
/// # Ok::<(), belay::Error>(())
/// ```
///
/// # Errors
/// [`Code::InvalidRequest`] if the text is not a host, is longer than 253 characters, or has a scheme, a port or a `*`.
pub fn host(text: &str) -> Result<Host, Error> {
    if let Ok(IpAddr::V6(literal)) = text.parse() {
        return Ok(Host::Ipv6(literal));
    }
    let host = Host::parse(text.trim_end_matches('.')).ok();
    host.filter(|host| host.to_string().len() <= HOST_BYTES_MAX && !text.contains('*')).ok_or_else(|| {
        invalid(format!("a host is unusable; give one whole name of at most {HOST_BYTES_MAX} characters, with no scheme, port or `*`"))
    })
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, message)
}

fn rejected(message: String) -> Error {
    Error::new(Code::OutboundTargetRejected, message)
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}
