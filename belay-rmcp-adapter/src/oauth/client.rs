//! Makes the HTTP requests of discovery, registration and the token endpoint.
//!
//! Their URLs come from the server, so each is checked first. Only HTTPS is used, except on loopback for a server that
//! is there itself.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use oauth2::{AsyncHttpClient, HttpRequest, HttpResponse};
use reqwest::Url;
use rmcp::transport::auth::{OAuthAddressPolicy, OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};

use crate::http_client::{client, describe, is_loopback, read_body};

const TIMEOUT: Duration = Duration::from_secs(15);
const BODY_BYTES_MAX: usize = 1 << 20;

pub(super) struct OAuthClient {
    addresses: OAuthAddressPolicy,
    is_server_on_loopback: bool,
}

impl OAuthClient {
    pub(super) fn new(server: &Url) -> Self {
        // A company's authorization server is often on its own network.
        let addresses = OAuthAddressPolicy::new(server).allowing_private_addresses();
        Self { addresses, is_server_on_loopback: is_loopback(server) }
    }

    /// Checks that a credential may be sent to `url`.
    pub(super) fn check(&self, url: &Url) -> Result<(), String> {
        let place = format!("{}://{}", url.scheme(), url.host_str().unwrap_or_default());
        if !self.addresses.allows_url(url) || (is_loopback(url) && !self.is_server_on_loopback) {
            return Err(format!("`{place}` is a local or reserved address"));
        }
        match url.scheme() {
            "https" => Ok(()),
            "http" if is_loopback(url) => Ok(()),
            _ => Err(format!("`{place}` is not HTTPS")),
        }
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, String> {
        let request = reqwest::Request::try_from(request).map_err(describe)?;
        self.check(request.url())?;
        let client = client(request.url()).timeout(TIMEOUT).build().map_err(describe)?;
        let mut response = client.execute(request).await.map_err(describe)?;
        let body = read_body(&mut response, BODY_BYTES_MAX).await.map_err(describe)?;
        let body = body.ok_or_else(|| format!("an answer has more than {} MiB", BODY_BYTES_MAX >> 20))?;
        let mut answer = HttpResponse::new(body);
        *answer.status_mut() = response.status();
        *answer.headers_mut() = response.headers().clone();
        Ok(answer)
    }
}

impl OAuthHttpClient for OAuthClient {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move { self.send(request.request).await.map_err(Into::into) })
    }
}

impl<'c> AsyncHttpClient<'c> for OAuthClient {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move { self.send(request).await.map_err(io::Error::other) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_goes_only_over_https_or_from_loopback_to_loopback() {
        for (server, url, is_allowed) in [
            ("https://mcp.example/mcp", "https://login.example/token", true),
            ("https://mcp.example/mcp", "http://login.example/token", false),
            ("https://mcp.example/mcp", "http://localhost/token", false),
            ("https://mcp.example/mcp", "https://127.0.0.2/token", false),
            ("https://mcp.example/mcp", "file:///login", false),
            ("http://127.0.0.1:1/mcp", "http://localhost:2/token", true),
            ("http://127.0.0.1:1/mcp", "http://login.example/token", false),
        ] {
            let client = OAuthClient::new(&server.parse().unwrap());
            assert_eq!(client.check(&url.parse().unwrap()).is_ok(), is_allowed, "{url} for {server}");
        }
    }
}
