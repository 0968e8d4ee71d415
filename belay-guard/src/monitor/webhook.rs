//! Posts alerts. The URL is often the credential, so no message shows it, and no redirect is followed.

use std::time::Duration;

use belay_rmcp_adapter::probe::{client, describe};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, StatusCode};
use serde_json::Value;
use url::Url;

use crate::error::{Result, invalid};

const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
const RETRY_AFTER_SECONDS_MAX: u64 = 30;

pub(super) fn parse(url: &str) -> Result<Url> {
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| invalid("the webhook's URL is unusable; write one that starts with http:// or https://"))
}

pub(super) struct Webhook {
    url: Url,
    client: Client,
    /// The last alert failed even with retries, so the next alert is tried only once.
    is_down: bool,
}

impl Webhook {
    pub(super) fn new(url: &str) -> Result<Self> {
        let url = parse(url)?;
        let client = client(&url).timeout(TIMEOUT).build();
        let client = client.map_err(|error| invalid(format!("cannot reach the webhook ({})", describe(error))))?;
        Ok(Self { url, client, is_down: false })
    }

    /// Retries after a network error, a 5xx or a 429. The error says why the alert was not accepted.
    pub(super) async fn post(&mut self, alert: &Value) -> std::result::Result<(), String> {
        let mut pauses = PAUSES.into_iter().take(if self.is_down { 0 } else { PAUSES.len() });
        loop {
            let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
            let (cause, asked_seconds) = match request.body(alert.to_string()).send().await {
                Ok(reply) => {
                    let status = reply.status();
                    let cause = format!("it answered {}", reply.status());
                    if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS {
                        self.is_down = false;
                        return if status.is_success() { Ok(()) } else { Err(cause) };
                    }
                    (cause, reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok()))
                }
                Err(error) => (describe(error), None),
            };
            let Some(pause) = pauses.next() else {
                self.is_down = true;
                return Err(cause);
            };
            let asked = Duration::from_secs(asked_seconds.unwrap_or_default().min(RETRY_AFTER_SECONDS_MAX));
            tokio::time::sleep(pause.max(asked)).await;
        }
    }
}
