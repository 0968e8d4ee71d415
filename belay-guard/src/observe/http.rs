//! An endpoint that lists events.

use belay_rmcp_adapter::probe::describe;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use super::event::BYTES_MAX;
use crate::connect::observer_client;
use crate::contract::{Contract, Correlation, HttpAudit};

pub(super) struct Endpoint {
    events: (Client, String),
    reset: Option<(Client, String)>,
    /// The list as it was last read. It may only grow.
    known: Vec<Value>,
}

impl Endpoint {
    pub(super) fn new(contract: &Contract, audit: &HttpAudit) -> Result<Self, String> {
        let at = |url: &String| {
            Ok::<_, String>((observer_client(contract, url, audit.timeout_seconds.duration())?, url.clone()))
        };
        let reset = audit.reset_url.as_ref().filter(|_| audit.correlation == Correlation::None);
        Ok(Self { events: at(&audit.events_url)?, reset: reset.map(at).transpose()?, known: Vec::new() })
    }

    /// Resets the list. Without a reset URL, skips the entries that are there when the observer starts.
    pub(super) async fn prepare_window(&mut self, is_started: bool) -> Result<(), String> {
        if let Some((client, url)) = &self.reset {
            self.known.clear();
            fetch(client.post(url).header("content-length", 0))
                .await
                .map_err(|cause| format!("its reset failed: {cause}"))?;
        } else if !is_started {
            self.known = self.list().await?;
        }
        Ok(())
    }

    /// Adds the entries that are new.
    pub(super) async fn read(&mut self, entries: &mut Vec<Value>) -> Result<(), String> {
        let list = self.list().await?;
        let kept = self.known.iter().zip(&list).take_while(|(before, now)| before == now).count();
        let has_grown = kept == self.known.len();
        entries.extend(list.iter().skip(self.known.len()).cloned());
        self.known = list;
        if has_grown { Ok(()) } else { Err("its list became shorter, or an earlier entry changed".into()) }
    }

    async fn list(&self) -> Result<Vec<Value>, String> {
        let (client, url) = &self.events;
        let body = fetch(client.get(url)).await.map_err(|cause| format!("its events cannot be read: {cause}"))?;
        let list = match serde_json::from_slice(&body) {
            Ok(Value::Object(mut members)) => members.remove("events"),
            other => other.ok(),
        };
        match list {
            Some(Value::Array(entries)) => Ok(entries),
            _ => Err("its answer is neither a list nor an object with a list in `events`".into()),
        }
    }
}

async fn fetch(request: RequestBuilder) -> Result<Vec<u8>, String> {
    let mut response = request.send().await.map_err(describe)?;
    let mut body = Vec::new();
    if !response.status().is_success() {
        return Err(format!("it answered HTTP {}", response.status()));
    }
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > BYTES_MAX {
            return Err(format!("its answer is larger than {} MiB", BYTES_MAX >> 20));
        }
    }
    Ok(body)
}
