//! A host of Belay that does as it is told on its standard input, until that ends.
//!
//! It has any number of clients. Each has a governor of its own and obeys its orders in turn, and
//! all share the process's connection to the ledger.

mod client;
mod hooks;
pub(crate) mod orders;
mod tools;

use std::collections::HashMap;
use std::io::{self, Write as _};
use std::sync::Arc;
use std::time::Duration;
use std::{env, process, thread};

use belay::{Value, json};
use tokio::runtime::Builder;
use tokio::sync::mpsc;

use self::client::{Client, Host};
use self::orders::{Order, SETUP};

/// A child that hangs ends by itself, so that its test fails and does not hang too.
const LIFE_MAX: Duration = Duration::from_secs(300);

/// In a child, obeys orders and never returns.
pub(crate) fn take_over_if_child() {
    let Ok(setup) = env::var(SETUP) else { return };
    let report = std::panic::take_hook();
    // Belay would take a tool's panic for a lost answer, and so hide a fault of the test.
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
    thread::spawn(|| {
        thread::sleep(LIFE_MAX);
        panic!("the child was still running after {LIFE_MAX:?}");
    });

    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let host = Arc::new(Host::new(serde_json::from_str(&setup).unwrap()));
    let mut queues = HashMap::new();
    for line in io::stdin().lines() {
        let (number, order): (usize, Order) = serde_json::from_str(&line.unwrap()).unwrap();
        let queue = queues.entry(number).or_insert_with(|| {
            let (queue, mut orders) = mpsc::unbounded_channel();
            let mut client = Client::new(host.clone(), number);
            runtime.spawn(async move {
                while let Some(order) = orders.recv().await {
                    say(number, &client.obey(order).await);
                }
            });
            queue
        });
        queue.send(order).unwrap();
    }
    process::exit(0);
}

/// Starts a new line, since the test harness may have left one open.
fn say(client: usize, answer: &Value) {
    io::stdout().write_all(format!("\n{}\n", json!([client, answer])).as_bytes()).unwrap();
}
