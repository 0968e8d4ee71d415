//! What the agent acts on: an account and an inbox. They stand for other systems, and so outlive the host.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::{Arc, Mutex, MutexGuard};

use belay::{CallError, ToolInfo, Tools, json};
use serde::Deserialize;

#[derive(Clone)]
pub struct Office(Arc<Mutex<Books>>);

pub struct Books {
    pub balance: i64,
    /// Every transfer that was ever made, recalled or not.
    pub transfers: Vec<(String, i64)>,
    pub inbox: BTreeSet<u64>,
}

#[derive(Deserialize)]
struct Payment {
    to: String,
    euros: i64,
}

#[derive(Deserialize)]
struct Recall {
    transfer: usize,
}

#[derive(Deserialize)]
struct Letters {
    letters: Vec<u64>,
}

impl Office {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Books { balance: 2_000, transfers: Vec::new(), inbox: (1..=8).collect() })))
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().expect("no tool panics")
    }

    /// None of them knows a repeat from a new call. The model is not offered the two that undo.
    pub fn tools(&self) -> Tools {
        let [payer, recaller, archiver, unarchiver] = [self; 4].map(Self::clone);
        Tools::new()
            .mutation("pay", move |Payment { to, euros }| {
                let mut books = payer.books();
                books.balance -= euros;
                books.transfers.push((to, euros));
                ready(Ok(json!({ "transfer": books.transfers.len() - 1 })))
            })
            .tool(ToolInfo::new("recall").internal(), move |Recall { transfer }| {
                let mut books = recaller.books();
                let euros = books.transfers.get(transfer).map(|(_, euros)| *euros);
                ready(euros.map(|euros| books.balance += euros).ok_or(CallError::rejected("no such transfer")))
            })
            .mutation("archive", move |Letters { mut letters }| {
                letters.retain(|letter| archiver.books().inbox.remove(letter));
                ready(Ok(json!({ "moved": letters })))
            })
            .tool(ToolInfo::new("unarchive").internal(), move |Letters { letters }| {
                unarchiver.books().inbox.extend(letters);
                ready(Ok(()))
            })
    }
}
