//! `belay run`

use std::io::Write as _;
use std::net::SocketAddr;
use std::path::PathBuf;

use belay::json;
use belay_rmcp_adapter::{Proxy, Token};
use tokio::net::TcpListener;

use crate::agent_session::open_session;
use crate::flags::{ConfigFlag, IdentityFlags};
use crate::output::Out;
use crate::result::{Answer, Result, invalid};
use crate::signals::stop_signal;

/// Holds a token that stays the same from one start to the next. No server inherits a `BELAY_*` variable.
const TOKEN_VARIABLE: &str = "BELAY_LISTEN_TOKEN";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// A policy file [default: the wrap file's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityFlags,
    /// Work in this session: a name such as PR-12, which starts one if it is new, or an id [default: a new one]
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
    /// Serve Streamable HTTP on a loopback address, such as 127.0.0.1:8931, instead of stdio.
    /// Clients need the token in the URL that is printed, or that in BELAY_LISTEN_TOKEN
    #[arg(long, value_name = "ADDR", value_parser = loopback)]
    listen: Option<SocketAddr>,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut config = args.config.load()?;
    args.identity.apply(&mut config);
    let contracts = config.contracts()?;
    let policy = config.policy(args.policy.as_deref())?;
    let agent = config.agent()?;
    let ledger = config.ledger()?;
    if policy.observes() {
        out.warn("the policy has `mode: observe`, so it pauses and denies nothing that its `access` rules allow");
    }
    let http = match args.listen {
        Some(address) => Some(HttpListener::open(address).await?),
        None => None,
    };
    let (upstreams, store) = tokio::select! {
        opened = async { tokio::join!(config.connect(), ledger.open()) } => opened,
        () = &mut stop => return Ok(Answer::Yes),
    };
    let upstreams = upstreams?;
    // Declared out here, so that the session stays locked until the server and the ledger are closed.
    let mut owned = None;
    let serve = async {
        let store = store.clone()?;
        let governor = config.governor(&upstreams, &store, &contracts, policy).await?;
        let (session, lock) = open_session(&governor, agent, args.session.as_deref(), &store, out).await?;
        owned = Some(lock);
        let mut proxy = Proxy::new(session, upstreams.unnamed.clone()).plain_names(config.plain_names);
        for (name, upstream) in upstreams.named() {
            proxy = proxy.server(name, upstream.clone());
        }
        let Some(HttpListener { listener, token, url }) = http else { return proxy.serve_stdio().await };
        let _ = writeln!(
            std::io::stderr(),
            "{}",
            if out.is_json() { json!({ "listening": url }).to_string() } else { format!("listening on {url}") }
        );
        proxy.serve_http_with_token(listener, token).await
    };
    let served = tokio::select! {
        served = serve => served,
        () = &mut stop => Ok(()),
    };
    upstreams.close().await;
    served?;
    store?.close().await?;
    Ok(Answer::Yes)
}

struct HttpListener {
    listener: TcpListener,
    token: Token,
    /// The URL to print. It includes a generated token, but never the user's own, which is long-lived and must stay out
    /// of logs.
    url: String,
}

impl HttpListener {
    async fn open(address: SocketAddr) -> Result<Self> {
        let (listener, address) = listen(address).await?;
        let url = format!("http://{address}/mcp");
        if let Some(given) = std::env::var_os(TOKEN_VARIABLE) {
            let token = given.to_string_lossy().parse::<Token>();
            let token = token.map_err(|error| invalid(format!("{TOKEN_VARIABLE}: {error}")))?;
            return Ok(Self { listener, token, url });
        }
        let token = Token::random()?;
        Ok(Self { listener, url: format!("{url}?token={}", token.secret()), token })
    }
}

fn loopback(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let address: SocketAddr = text.parse().map_err(|_| "give an address and a port, such as 127.0.0.1:8931")?;
    if !address.ip().is_loopback() {
        return Err(
            "this is plain HTTP for one agent, so it listens on loopback only; use 127.0.0.1, or `belay serve`",
        );
    }
    Ok(address)
}

pub(super) async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let failed = |error: std::io::Error| invalid(format!("cannot listen on {address} ({error}); choose another port"));
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}

#[cfg(test)]
mod tests {
    use super::loopback;

    #[test]
    fn only_a_loopback_address_is_listened_on() {
        for (text, accepted) in [
            ("127.0.0.1:0", true),
            ("[::1]:80", true),
            ("0.0.0.0:80", false),
            ("[::]:80", false),
            ("192.0.2.1:80", false),
            ("80", false),
        ] {
            assert_eq!(loopback(text).is_ok(), accepted, "{text}");
        }
    }
}
