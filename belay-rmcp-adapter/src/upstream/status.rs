//! Reads an HTTP response that is no success, and tells from it whether the request may have been carried out.

use std::time::{Duration, SystemTime};

use belay::exact::Json;
use belay::{CallError, Code};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use rmcp::ErrorData;

use super::delivery::LinkError;
use super::inbox::MESSAGE_BYTES_MAX;
use crate::http_client::read_body;
use crate::protocol::{excerpt, object, typed};

/// What the TypeScript SDK and its example servers say, with HTTP 400, of a session that they do not know. They say it
/// before any handler runs. Some repeat the request's id, so only the words tell it from a tool's error.
const UNKNOWN_SESSION: [&str; 2] = ["Bad Request: No valid session ID provided", "Bad Request: Server not initialized"];

/// Redacting a shorter text could garble the JSON around it.
const TOKEN_BYTES_MIN: usize = 8;

/// A response whose status is not 2xx.
pub(super) struct ErrorResponse {
    pub(super) status: StatusCode,
    pub(super) body: String,
    /// The JSON-RPC error in the body, if it answers this request. It may then come from the tool.
    pub(super) answer: Option<ErrorData>,
    pub(super) retry_after: Option<Duration>,
}

impl ErrorResponse {
    /// `id` is the request's, and `secrets` are the access token and the values of the headers that it carried.
    pub(super) async fn read(mut response: Response, id: Option<u64>, secrets: &[&str]) -> Self {
        let body = read_body(&mut response, MESSAGE_BYTES_MAX).await.ok().flatten().unwrap_or_default();
        let mut body = String::from_utf8_lossy(&body).into_owned();
        // A server may quote the token that it refuses, and this text goes into the ledger.
        for secret in secrets.iter().filter(|secret| secret.len() >= TOKEN_BYTES_MIN) {
            body = body.replace(secret, "***").replace(&secret.replace('/', "\\/"), "***");
        }
        let mut message = Json::parse(body.as_bytes()).map(object).unwrap_or_default();
        let is_answer = id.is_some() && message.get("id").and_then(Json::as_u64) == id;
        let answer = message.remove("error").filter(|_| is_answer).and_then(|error| typed(&error).ok());
        Self {
            status: response.status(),
            body,
            answer,
            retry_after: retry_after(response.headers(), SystemTime::now()),
        }
    }

    /// Says whether the server states that it does not know the session that the request named.
    pub(super) fn says_unknown_session(&self) -> bool {
        let has_words = match &self.answer {
            Some(error) => UNKNOWN_SESSION.contains(&error.message.as_ref()),
            None => UNKNOWN_SESSION.iter().any(|words| self.body.contains(words)),
        };
        // A 404 that answers the call in other words may come from a tool that has run.
        let is_about_session = has_words
            || self.answer.as_ref().is_none_or(|error| error.message.eq_ignore_ascii_case("Session not found"));
        (self.status == StatusCode::NOT_FOUND && is_about_session)
            || (self.status == StatusCode::BAD_REQUEST && has_words)
    }

    /// Like [`Self::says_unknown_session`], and also true of any 400 that no tool has had a part in.
    pub(super) fn may_be_unknown_session(&self) -> bool {
        self.says_unknown_session() || (self.status == StatusCode::BAD_REQUEST && self.answer.is_none())
    }

    pub(super) fn is_temporary(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::TOO_MANY_REQUESTS
    }

    pub(super) fn describe(&self) -> String {
        format!("the server answered HTTP {} {}", self.status, excerpt(self.body.as_bytes()))
    }

    /// Makes the error of a 401 that no login could remedy. `cause` says why not, and what to do.
    pub(super) fn into_login_error(self, cause: &str) -> LinkError {
        let message = format!("the server answered HTTP {}, and {cause}", self.status);
        let error = match self.answer {
            Some(_) => CallError::tool_error(message),
            None => CallError::not_sent(message).with_status(self.status.as_u16()),
        };
        LinkError::Detailed(error.with_code(Code::UpstreamAuthenticationFailed))
    }

    /// `has_token` says whether the request carried the token of a login.
    pub(super) fn into_error(self, has_token: bool) -> LinkError {
        let said = self.describe();
        let status = self.status.as_u16();
        // Only an error that proves the tool did not run gets the status. With one, a contract's `rejected_if` would
        // also judge the answers of gateways.
        let not_sent = |message: String| CallError::not_sent(message).with_status(status);
        let error = match (status, self.answer) {
            // A gateway sends 408 or 499 for a request that it has already forwarded, so the tool may have run.
            (408 | 499 | 500.., _) => CallError::lost(said),
            (429, Some(_)) if self.retry_after.is_some() => {
                CallError::tool_error(said).with_code(Code::UpstreamRateLimited)
            }
            (400.., Some(error)) => return LinkError::Answered(error),
            (401, None) => not_sent(format!("{said}, so it needs other credentials in its headers"))
                .with_code(Code::UpstreamAuthenticationFailed),
            (403, None) => {
                let need = if has_token { "a login with other scopes" } else { "other credentials in its headers" };
                not_sent(format!("{said}, so it needs {need}")).with_code(Code::UpstreamAuthorizationFailed)
            }
            (429, None) => not_sent(said).with_code(Code::UpstreamRateLimited),
            (307 | 308, _) => not_sent(format!("{said}, and Belay follows no redirect, so it needs the final URL")),
            (400.., None) => not_sent(said),
            _ => CallError::lost(said),
        };
        LinkError::Detailed(match self.retry_after {
            Some(wait) => error.with_retry_after(wait),
            None => error,
        })
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(text.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        for (text, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 1970 00:01:30 GMT", Some(30)),
            ("Thu, 01 Jan 1970 00:00:30 GMT", Some(0)),
            ("99999999999999999999999", Some(u64::MAX)),
            ("-1", None),
            ("", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now).map(|wait| wait.as_secs()), seconds, "{text}");
        }
    }
}
