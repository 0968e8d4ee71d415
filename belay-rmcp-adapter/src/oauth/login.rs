//! Gives a connection the access token for its server, and refreshes that token.
//!
//! The file is read for each request, so a running proxy follows a new login at once. A refresh token may work only
//! once. So a refresh holds the file's lock, and first looks whether another process has refreshed already.

use std::sync::Arc;

use oauth2::basic::{BasicClient, BasicErrorResponseType};
use oauth2::{AuthType, ClientId, ClientSecret, RefreshToken, RequestTokenError, TokenUrl};
use reqwest::Url;
use tokio_util::task::TaskTracker;

use super::client::OAuthClient;
use super::store::{Logins, Stored, TokenFile, Tokens};

const EXPIRED: &str = "the login has expired or was revoked";

/// The login to one server, which may not have been made yet.
pub(crate) struct Login {
    file: TokenFile,
    client: OAuthClient,
    renewals: TaskTracker,
    /// Tells a person how to log in.
    pub(crate) remedy: String,
}

enum RefreshError {
    /// The refresh token will never work again.
    Rejected,
    Other(String),
}

impl Login {
    pub(crate) fn new(logins: &Logins, server: &Url) -> Self {
        let remedy = logins.command.as_ref().map_or_else(|| "log in".to_owned(), |command| format!("run `{command}`"));
        let renewals = TaskTracker::new();
        // A closed tracker still takes tasks, and its `wait` returns whenever it has none.
        renewals.close();
        Self { file: logins.file(server), client: OAuthClient::new(server), renewals, remedy }
    }

    /// Returns the token to send, if there is one. A failure is not reported here, since the server may want no token
    /// or still take the old one. If it refuses, [`Login::renew`] gives the cause.
    pub(crate) async fn token(self: &Arc<Self>) -> Option<String> {
        let tokens = self.file.load().ok()??.tokens;
        if tokens.is_due_for_refresh()
            && let Ok(new) = self.renew(Some(&tokens.access)).await
        {
            return Some(new);
        }
        Some(tokens.access)
    }

    /// Like [`Login::token`], but never refreshes.
    pub(crate) fn stored_token(&self) -> Option<String> {
        Some(self.file.load().ok()??.tokens.access)
    }

    /// Returns a token to use in place of `stale`, or else the cause and the remedy.
    pub(crate) async fn renew(self: &Arc<Self>, stale: Option<&str>) -> Result<String, String> {
        let login = self.clone();
        let stale = stale.map(str::to_owned);
        // In a task of its own, so that a cancelled call cannot lose a refresh token that has just been issued.
        let renewing = self.renewals.spawn(async move { login.renew_under_lock(stale).await });
        renewing.await.unwrap_or_else(|_| Err("the refresh of the login was interrupted; try again".to_owned()))
    }

    /// Waits until no refresh is in progress.
    pub(crate) async fn settled(&self) {
        self.renewals.wait().await;
    }

    async fn renew_under_lock(&self, stale: Option<String>) -> Result<String, String> {
        let log_in = |cause: &str| format!("{cause}; {}", self.remedy);
        let load = || match self.file.load() {
            Ok(Some(stored)) => Ok(stored),
            Ok(None) => Err(log_in("there is no login for its URL")),
            Err(cause) => Err(log_in(&cause)),
        };
        // Taking the lock creates files, which a server with no login should not leave behind.
        load()?;
        let _lock = self.file.lock().await.map_err(|cause| log_in(&cause))?;
        let mut stored = load()?;
        if stale.as_ref() != Some(&stored.tokens.access) {
            return Ok(stored.tokens.access);
        }
        let Some(refresh_token) = stored.tokens.refresh.take() else { return Err(log_in(EXPIRED)) };
        match self.refresh(&stored, &refresh_token).await {
            Ok(mut tokens) => {
                tokens.refresh.get_or_insert(refresh_token);
                stored.tokens = tokens;
                self.file.save(&stored).map_err(|cause| log_in(&cause))?;
                Ok(stored.tokens.access)
            }
            Err(RefreshError::Rejected) => {
                // Saved without the refresh token, so that each later call does not present it again.
                self.file.save(&stored).ok();
                Err(log_in(EXPIRED))
            }
            Err(RefreshError::Other(cause)) => {
                Err(format!("the login could not be refreshed ({cause}); try again later, or {}", self.remedy))
            }
        }
    }

    /// rmcp's own refresh is not used, since it repeats discovery to learn the `resource`.
    async fn refresh(&self, stored: &Stored, refresh_token: &str) -> Result<Tokens, RefreshError> {
        let endpoint = TokenUrl::new(stored.token_endpoint.clone()).map_err(|_| RefreshError::Rejected)?;
        let mut client = BasicClient::new(ClientId::new(stored.client.id.clone())).set_token_uri(endpoint);
        if let Some(secret) = &stored.client.secret {
            client = client.set_client_secret(ClientSecret::new(secret.clone()));
        }
        if stored.client.posts_secret {
            client = client.set_auth_type(AuthType::RequestBody);
        }
        let refresh_token = RefreshToken::new(refresh_token.to_owned());
        let request = client.exchange_refresh_token(&refresh_token).add_extra_param("resource", &stored.resource);
        let cause = match request.request_async(&self.client).await {
            Ok(answer) => return Ok(Tokens::new(&answer)),
            Err(RequestTokenError::ServerResponse(answer)) => match answer.error() {
                BasicErrorResponseType::InvalidGrant => return Err(RefreshError::Rejected),
                BasicErrorResponseType::Extension(_) => "the authorization server answered with an error".to_owned(),
                standard => format!("the authorization server answered `{standard}`"),
            },
            Err(RequestTokenError::Request(error)) => error.to_string(),
            Err(_) => "the authorization server's answer cannot be read".to_owned(),
        };
        Err(RefreshError::Other(cause))
    }
}
