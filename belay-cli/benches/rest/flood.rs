//! `belay serve` on SQLite, with its log and metrics on, under ten times its rate limit. It needs Linux's `/proc`.

use std::cell::Cell;
use std::fs;
use std::io::{BufRead as _, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Bytes;
use belay::json;
use belay_fixtures::resident;
use futures_util::future::try_join_all;
use tokio::time::{Instant, interval_at, sleep_until};

use crate::load::{CONNECTIONS, Connection};
use crate::{CONTRACT, POLICY, RESULT, Result};

const LIMIT_PER_SECOND: u32 = 200;
const ROWS: u32 = 12;

struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) async fn run(seconds: u64) -> Result<()> {
    let (listener, received) = (tokio::net::TcpListener::bind("127.0.0.1:0").await?, Arc::new(AtomicU64::new(0)));
    let (url, counter) = (format!("http://{}/", listener.local_addr()?), received.clone());
    let tool = async move |_: Bytes| {
        counter.fetch_add(1, Ordering::Relaxed);
        ([("content-type", "application/json")], RESULT)
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(tool)).into_future());

    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let config = json!({
        "contracts": ["contract.yaml"],
        "policy": "policy.yaml",
        "http": { "tools": { "bench.read": { "url": url, "allow_http": true, "allow_addresses": ["127.0.0.1"] } } },
        "serve": { "metrics_token": "metrics.token" },
    });
    for (name, text) in [
        ("belay.wrap.json", config.to_string()),
        ("contract.yaml", CONTRACT.into()),
        ("policy.yaml", format!("{POLICY}\nrate_limits: [{{ calls: {LIMIT_PER_SECOND}, every: 1s }}]")),
        ("metrics.token", "nobody-scrapes-this-service".into()),
    ] {
        fs::write(folder.path().join(name), text)?;
    }
    let belay = |line: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_belay"));
        command.args(line.split(' ')).current_dir(&folder).stdout(Stdio::piped());
        command
    };
    let token = String::from_utf8(belay("token bench --role staff").output()?.stdout)?;
    let log = fs::File::create(folder.path().join("log"))?;
    let mut service = Service(belay("serve --dev --listen 127.0.0.1:0").stderr(log).spawn()?);
    let line =
        service.0.stdout.take().and_then(|out| BufReader::new(out).lines().next()).ok_or("it did not start")??;
    let address = line.trim_start_matches("listening on http://").parse()?;

    let (began, length, answers) = (Instant::now(), Duration::from_secs(seconds), [const { Cell::new(0_u64) }; 2]);
    let gap = Duration::from_secs(1) / (LIMIT_PER_SECOND * 10);
    // A client that falls behind catches up, so slow answers do not lower the load.
    let client = async |number: u32| {
        let mut connection = Connection::open(address, token.trim()).await?;
        let mut due = interval_at(began + gap * number, gap * CONNECTIONS);
        while due.tick().await < began + length {
            answers[usize::from(connection.read().await?)].update(|count| count + 1);
        }
        Result::Ok(())
    };
    let watch = async {
        println!("\nsecond        200        429   resident MB");
        for row in 1..=ROWS {
            sleep_until(began + length * row / ROWS).await;
            let ([refused, ran], resident) = (answers.each_ref().map(Cell::get), resident::megabytes(service.0.id())?);
            println!("{:>6} {ran:>10} {refused:>10} {resident:>13.1}", began.elapsed().as_secs());
        }
        Result::Ok(())
    };
    tokio::try_join!(try_join_all((0..CONNECTIONS).map(client)), watch)?;
    println!("{} reads were answered, and the tool received {}", answers[1].get(), received.load(Ordering::Relaxed));
    Ok(())
}
