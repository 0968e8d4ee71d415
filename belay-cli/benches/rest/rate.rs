//! An authenticated read, recorded in memory, beside a handler that checks the same token and does nothing else.
//!
//! The server has one thread and the clients another. The sides take turns, so that both see the same noise.

use std::time::{Duration, Instant, SystemTime};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::serve::ListenerExt as _;
use belay::{ContractSet, Governor, Policy, Principal, Sessions, SigningKey, Tools, Value, json};
use belay_http::{Auth, Rest};
use futures_util::future::try_join_all;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::load::{CONNECTIONS, Connection};
use crate::{CONTRACT, POLICY, RESULT, Result};

const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_millis(500);
const TOKEN_SECONDS: u64 = 3_600;

#[derive(Clone, Copy)]
enum Side {
    /// It checks nothing, and so shows how fast the clients can go.
    Open,
    Bare,
    Belay,
}

pub(crate) fn run(clients: &Runtime) -> Result<()> {
    let folder = tempfile::tempdir()?;
    println!("token   no check/s     bare/s    belay/s  ratio (least to most)");
    for (name, (auth, token)) in [("EdDSA", eddsa()?), ("HS256", hs256(&folder.path().join("jwks.json"))?)] {
        let mut columns = [const { Vec::new() }; 4];
        for _ in 0..ROUNDS {
            let round = |side| round(side, &auth, &token, clients);
            let (open, bare, belay) = (round(Side::Open)?, round(Side::Bare)?, round(Side::Belay)?);
            columns.iter_mut().zip([open, bare, belay, belay / bare]).for_each(|(column, figure)| column.push(figure));
        }
        columns.iter_mut().for_each(|column| column.sort_by(f64::total_cmp));
        let [open, bare, belay, ratio] = columns.each_ref().map(|column| column[ROUNDS / 2]);
        let (least, most) = (columns[3][0], columns[3][ROUNDS - 1]);
        println!("{name} {open:>12.0} {bare:>10.0} {belay:>10.0}  {ratio:>5.2} ({least:.2} to {most:.2})");
    }
    Ok(())
}

fn eddsa() -> Result<(Auth, String)> {
    let (key, caller) = (SigningKey::from_seed([7; 32]), Principal::new("bench")?.with_roles(["staff"])?);
    Ok((Auth::development(&key), belay_http::development_token(&key, &caller, Duration::from_secs(TOKEN_SECONDS))?))
}

fn hs256(jwks: &std::path::Path) -> Result<(Auth, String)> {
    let key = EncodingKey::from_secret(&[7; 32])?;
    let mut jwk = Jwk::from_encoding_key(&key, Algorithm::HS256)?;
    jwk.common.key_id = Some("bench".into());
    std::fs::write(jwks, json!({ "keys": [jwk] }).to_string())?;
    let auth = Auth::builder("bench", "belay", jwks).algorithms(["HS256"]).build()?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let claims = json!({
        "iss": "bench", "aud": "belay", "sub": "bench", "iat": now, "exp": now + TOKEN_SECONDS, "roles": ["staff"],
    });
    let header = Header { kid: jwk.common.key_id, ..Header::new(Algorithm::HS256) };
    Ok((auth, jsonwebtoken::encode(&header, &claims, &key)?))
}

/// Returns the reads a second of a new server.
fn round(side: Side, auth: &Auth, token: &str, clients: &Runtime) -> Result<f64> {
    let server = Builder::new_multi_thread().worker_threads(1).thread_name("server").enable_all().build()?;
    let listener = server.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    server.spawn(serve(side, auth.clone(), listener));
    clients.block_on(async {
        let connections = try_join_all((0..CONNECTIONS).map(|_| Connection::open(address, token))).await?;
        let began = Instant::now();
        let client = |mut connection: Connection| async move {
            let mut reads = 0;
            while began.elapsed() < ROUND {
                reads += u32::from(connection.read().await?);
            }
            Result::Ok(reads)
        };
        let reads: u32 = try_join_all(connections.into_iter().map(client)).await?.iter().sum();
        Ok(f64::from(reads) / began.elapsed().as_secs_f64())
    })
}

async fn serve(side: Side, auth: Auth, listener: TcpListener) -> Result<()> {
    let handler = match side {
        Side::Open => axum::routing::post(async |_: Bytes| RESULT),
        Side::Bare => axum::routing::post(async |State(auth): State<Auth>, headers: HeaderMap, _: Bytes| {
            auth.authenticate(&headers).map(|_| RESULT).map_err(|_| StatusCode::UNAUTHORIZED)
        }),
        Side::Belay => {
            let governor = Governor::builder()
                .contracts(ContractSet::from_yaml(CONTRACT)?)
                .policy(Policy::from_yaml(POLICY)?)
                .transport(Tools::new().read("bench.read", |_: Value| async { Ok(json!({ "ok": true })) }));
            return Ok(Rest::new(Sessions::new(governor.build()?), auth)
                .serve(listener, std::future::pending())
                .await?);
        }
    };
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, Router::new().route("/v1/execute", handler).with_state(auth)).await?)
}
