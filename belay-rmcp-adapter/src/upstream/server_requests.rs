//! Relays the requests that a legacy server sends by itself, and sends it the replies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use belay::exact::Json;
use tokio_util::sync::CancellationToken;

use crate::input::{Asker, QUESTIONS_MAX, Reply, too_many, unanswered};
use crate::protocol::{Object, lock, object, response, unique_number};

type Send = Box<dyn Fn(Json) + std::marker::Send + Sync>;

#[derive(Default)]
pub(super) struct ServerRequests {
    /// Sends a message on the connection.
    pub(super) send: OnceLock<Send>,
    /// What withdraws each open request, by its id as JSON text.
    open: Mutex<HashMap<String, CancellationToken>>,
}

impl ServerRequests {
    /// Asks the client in a task of its own. Returns the reply only if that is a refusal.
    pub(super) fn relay(
        self: &Arc<Self>,
        id: Json,
        request: Json,
        asker: Asker,
        ended: &CancellationToken,
    ) -> Option<Json> {
        let mut open = lock(&self.open);
        if open.len() >= QUESTIONS_MAX || open.contains_key(&id.to_string()) {
            return Some(response(id, Err(too_many())));
        }
        let withdrawn = open.entry(id.to_string()).or_insert_with(|| ended.child_token()).clone();
        let requests = self.clone();
        tokio::spawn(async move {
            let reply = withdrawn.run_until_cancelled(ask(&asker, request)).await;
            lock(&requests.open).remove(&id.to_string());
            if let (Some(reply), Some(send)) = (reply, requests.send.get()) {
                send(response(id, reply));
            }
        });
        None
    }

    pub(super) fn withdraw(&self, id: &Json) {
        if let Some(withdrawn) = lock(&self.open).get(&id.to_string()) {
            withdrawn.cancel();
        }
    }
}

async fn ask(asker: &Asker, request: Json) -> Reply {
    let key = format!("input-{}", unique_number());
    let mut replies = asker.ask(Object::from_iter([(key.as_str(), request)])).await?;
    replies.remove(&key).map(object).ok_or_else(unanswered)
}
