//! Turns an HTTP response into a result, or into an error that says whether the tool may have run.
//!
//! The body of a response that is not 2xx is never read.

use std::time::{Duration, SystemTime};

use belay::exact::Json;
use belay::{CallError, Code};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};

pub(super) fn refusal(status: StatusCode, headers: &HeaderMap, now: SystemTime) -> CallError {
    let message = format!("HTTP {} {}", status.as_u16(), status.canonical_reason().unwrap_or_default());
    let message = message.trim_end();
    let error = match status.as_u16() {
        // The request was refused before it reached the tool. As a rejection by the tool, a capture or a verification
        // would take it to mean "there is no such thing".
        307 | 308 => CallError::not_sent(format_args!("{message}, and no redirect is followed")),
        401 | 403 | 407 | 421 | 425 | 429 => CallError::not_sent(message),
        // Gateways send these two when they give up on a tool that is still at work.
        408 | 499 => CallError::lost(message),
        400..500 => CallError::rejected(message),
        // The other redirects may follow a POST that has worked.
        _ => CallError::lost(message),
    };
    let code = match status.as_u16() {
        400 => Code::UpstreamBadRequest,
        401 => Code::UpstreamAuthenticationFailed,
        403 => Code::UpstreamAuthorizationFailed,
        404 => Code::UpstreamNotFound,
        409 => Code::UpstreamConflict,
        429 => Code::UpstreamRateLimited,
        500 => Code::UpstreamServerError,
        502 | 503 => Code::UpstreamUnavailable,
        504 => Code::UpstreamTimeout,
        _ => Code::UpstreamStatusError,
    };
    let error = error.with_code(code).with_status(status.as_u16());
    match retry_after(headers, now) {
        Some(wait) => error.with_retry_after(wait),
        None => error,
    }
}

/// Reads a number of seconds, or a date.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(text.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default())
}

pub(super) fn check_type(headers: &HeaderMap) -> Result<(), CallError> {
    let mut declared = headers.get_all(CONTENT_TYPE).iter().peekable();
    if declared.peek().is_some() && declared.all(|kind| kind.to_str().is_ok_and(is_json)) {
        return Ok(());
    }
    let cause = "its `Content-Type` is not `application/json` in UTF-8";
    Err(CallError::lost(cause).with_code(Code::UpstreamInvalidContentType))
}

fn is_json(declared: &str) -> bool {
    let declared = declared.to_ascii_lowercase();
    let mut parts = declared.split(';').map(str::trim);
    let subtype = parts.next().and_then(|kind| kind.strip_prefix("application/"));
    let mut charsets = parts.filter_map(|part| part.split_once('=')).filter(|(name, _)| name.trim() == "charset");
    subtype.is_some_and(|subtype| subtype == "json" || subtype.ends_with("+json"))
        && charsets.all(|(_, charset)| matches!(charset.trim().trim_matches('"'), "utf-8" | "utf8"))
}

pub(super) fn check_size(bytes: u64, max: usize) -> Result<(), CallError> {
    if bytes <= max as u64 {
        return Ok(());
    }
    let cause = format!("it is larger than {max} bytes, the target's `response_bytes_max`");
    Err(CallError::lost(cause).with_code(Code::UpstreamResponseTooLarge))
}

pub(super) fn parse(body: &[u8]) -> Result<Json, CallError> {
    Json::parse_strict(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).map_err(|cause| {
        CallError::lost(format_args!("it is not strict JSON: {cause}")).with_code(Code::UpstreamMalformedResponse)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Tue, 01 Jan 2030 00:00:00 GMT").unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("99999999999999999999999", Some(86_400)),
            ("Tue, 01 Jan 2030 00:01:30 GMT", Some(90)),
            ("Mon, 31 Dec 2029 00:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
            ("", None),
        ] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            let wait = refusal(StatusCode::SERVICE_UNAVAILABLE, &headers, now).retry_after();
            assert_eq!(wait, seconds.map(Duration::from_secs), "{text}");
        }
    }
}
