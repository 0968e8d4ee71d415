//! Logs in to a server: discovery, registration, and the authorization code flow with PKCE.
//!
//! Nothing is stored until the tokens have arrived, so a login that fails leaves the earlier one as it was.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use belay::{Code, Error};
use reqwest::Url;
use rmcp::transport::auth::{AuthError, AuthorizationManager, AuthorizationMetadata, OAuthClientConfig};
use tokio::net::TcpListener;

use super::callback::{self, Query};
use super::client::OAuthClient;
use super::store::{Logins, Registration, Stored, TokenFile, Tokens, parse};
use crate::protocol::excerpt;

/// The name that a person sees when asked for consent.
const CLIENT_NAME: &str = "Belay";
const BROWSER_TIMEOUT: Duration = Duration::from_secs(600);

/// How to log in. By default Belay registers itself, and asks for the scopes that the server names.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LoginOptions {
    /// The id of a client that was registered by hand.
    pub client_id: Option<String>,
    /// The secret of that client, if it has one.
    pub client_secret: Option<String>,
    /// The scopes to ask for, in place of those that the server names.
    pub scopes: Vec<String>,
    /// The port in the redirect URI, `http://127.0.0.1:PORT/callback`. With 0, a free one is chosen.
    pub port: u16,
}

/// A login that waits for a person to open its [`url`](Self::url).
#[must_use]
pub struct PendingLogin {
    url: Url,
    listener: TcpListener,
    manager: AuthorizationManager,
    client: Registration,
    token_endpoint: String,
    file: TokenFile,
}

impl Logins {
    /// Finds the authorization server of the MCP server at `url`, registers with it, and listens on loopback for the
    /// browser. The future may be dropped at any time.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if the URL is neither HTTPS nor on loopback, or the port is taken.
    /// [`Code::UpstreamAuthenticationFailed`] if discovery or registration fails.
    pub async fn begin(&self, url: &str, options: LoginOptions) -> Result<PendingLogin, Error> {
        let server = parse(url)?;
        let http = Arc::new(OAuthClient::new(&server));
        let invalid = |message| Error::new(Code::InvalidRequest, message);
        http.check(&server).map_err(|cause| invalid(format!("{cause}, so it gets no token; use its HTTPS URL")))?;
        if !server.username().is_empty() || server.password().is_some() {
            return Err(invalid("the server's URL has a user or a password; take them out to use a login".to_owned()));
        }
        let port = options.port;
        let cannot_listen = |error| invalid(format!("port {port} cannot be listened on ({error}); choose another"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot_listen)?;
        let redirect_uri = format!("http://{}{}", listener.local_addr().map_err(cannot_listen)?, callback::PATH);

        let (mut manager, metadata) = discover(&server, http.clone()).await?;
        let mut scopes = options.scopes.clone();
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        }
        let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
        let config = register(&mut manager, options, &redirect_uri, &scopes).await?;
        let url = parse(&manager.get_authorization_url(&scopes).await.map_err(unusable)?)?;
        // The URL is handed to the system's opener, which would also start a program for another scheme.
        http.check(&url).map_err(|cause| failed(format!("its login page is refused: {cause}; tell its operator")))?;
        let client =
            Registration { id: config.client_id, secret: config.client_secret, posts_secret: posts_secret(&metadata) };
        let file = self.file(&server);
        Ok(PendingLogin { url, listener, manager, client, token_endpoint: metadata.token_endpoint, file })
    }
}

impl PendingLogin {
    /// Returns the page on which the person logs in.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Waits up to ten minutes for the browser, then fetches the tokens and stores them. If the future is dropped,
    /// nothing is stored.
    ///
    /// # Errors
    /// [`Code::UpstreamAuthenticationFailed`] if the login is declined or times out, or no token can be had or stored.
    pub async fn finish(self) -> Result<(), Error> {
        let mut asked = callback::parse_query(self.url.query());
        let state = asked.remove("state").unwrap_or_default();
        let answer = tokio::time::timeout(BROWSER_TIMEOUT, callback::receive(self.listener, state.clone())).await;
        let answer = answer.map_err(|_| failed("no browser came back within ten minutes; try again"))?;
        let code = answer.get("code").ok_or_else(|| declined(&answer))?;
        let issuer = answer.get("iss").map(String::as_str);
        let tokens = match self.manager.exchange_code_for_token_with_issuer(code, &state, issuer).await {
            Ok(tokens) => Tokens::new(&tokens),
            Err(AuthError::TokenExchangeFailed(cause)) => return Err(no_token(&cause)),
            Err(error) => return Err(unusable(error)),
        };
        let resource = asked.remove("resource").unwrap_or_default();
        let stored = Stored { client: self.client, token_endpoint: self.token_endpoint, resource, tokens };
        let saved = self.file.lock().await.and_then(|_lock| self.file.save(&stored));
        saved.map_err(|cause| failed(format!("{cause}; check that folder")))
    }
}

async fn discover(
    server: &Url,
    http: Arc<OAuthClient>,
) -> Result<(AuthorizationManager, AuthorizationMetadata), Error> {
    // This URL may be shown to the authorization server, and a query may hold a credential.
    let mut resource = server.clone();
    resource.set_query(None);
    resource.set_fragment(None);
    let mut manager = AuthorizationManager::new_with_oauth_http_client(resource, http).await.map_err(unusable)?;
    let found = manager.resolve_metadata().await.map_err(unusable)?;
    if !found.source.is_discovered() {
        return Err(failed("the server publishes no OAuth metadata; if it takes a key, send that in a header"));
    }
    manager.set_metadata(found.metadata.clone());
    Ok((manager, found.metadata))
}

async fn register(
    manager: &mut AuthorizationManager,
    options: LoginOptions,
    redirect_uri: &str,
    scopes: &[&str],
) -> Result<OAuthClientConfig, Error> {
    let Some(id) = options.client_id else {
        return manager.register_client(CLIENT_NAME, redirect_uri, scopes).await.map_err(|error| {
            let cause = excerpt(error.to_string().as_bytes());
            failed(format!("Belay could not register itself ({cause}); register a client by hand, and give its id"))
        });
    };
    let mut config = OAuthClientConfig::new(id, redirect_uri);
    config.client_secret = options.client_secret;
    manager.configure_client(config.clone()).map_err(unusable)?;
    Ok(config)
}

/// Makes the same choice as rmcp does for the first request to the token endpoint.
fn posts_secret(metadata: &AuthorizationMetadata) -> bool {
    let methods = metadata.additional_fields.get("token_endpoint_auth_methods_supported");
    let methods = methods.and_then(|methods| methods.as_array());
    let offers = |name: &str| methods.is_some_and(|methods| methods.iter().any(|method| method == name));
    offers("client_secret_post") && !offers("client_secret_basic")
}

fn declined(answer: &Query) -> Error {
    let parts = ["error", "error_description"].iter().filter_map(|key| answer.get(*key));
    let said = parts.map(String::as_str).collect::<Vec<_>>().join(": ");
    failed(format!("the authorization server answered {}; try again, and allow the access", excerpt(said.as_bytes())))
}

/// rmcp's text may quote the token endpoint's answer, so only a standard error code is taken from it.
fn no_token(cause: &str) -> Error {
    let codes = ["invalid_client", "invalid_grant", "invalid_request", "invalid_scope", "invalid_target"];
    let code = codes.iter().find(|code| cause.contains(*code)).map(|code| format!(" (`{code}`)")).unwrap_or_default();
    failed(format!("the authorization server gave no token{code}; check any client id and secret, and try again"))
}

fn unusable(error: AuthError) -> Error {
    let cause = match &error {
        AuthError::DiscoveryRequestFailed { source, .. } => format!("{error} ({source})"),
        _ => error.to_string(),
    };
    failed(format!("{cause}; check that the server is running, and that the URL is that of its MCP endpoint"))
}

fn failed(cause: impl fmt::Display) -> Error {
    Error::new(Code::UpstreamAuthenticationFailed, format!("cannot log in: {cause}"))
}

impl fmt::Debug for LoginOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginOptions").field("scopes", &self.scopes).field("port", &self.port).finish_non_exhaustive()
    }
}

impl fmt::Debug for PendingLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingLogin").finish_non_exhaustive()
    }
}
