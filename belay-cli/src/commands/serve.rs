//! `belay serve`

use std::io::Write as _;
use std::net::SocketAddr;
use std::path::PathBuf;

use belay::{Policy, Sessions, json};
use belay_http::Auth;
use belay_rmcp_adapter::SharedProxy;

use super::run::listen;
use crate::config::Config;
use crate::flags::ConfigFlag;
use crate::output::Out;
use crate::result::{Answer, Result, invalid};
use crate::service::Service;
use crate::signals::stop_signal;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFlag,
    /// A policy file [default: the wrap file's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8930")]
    listen: SocketAddr,
    /// Trust the tokens of `belay token` instead of an issuer's; on loopback only
    #[arg(long)]
    dev: bool,
    /// The least level to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log: tracing::Level,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let mut stop = std::pin::pin!(stop_signal()?);
    let config = args.config.load()?;
    let contracts = config.contracts()?;
    let policy = config.policy(args.policy.as_deref())?;
    let auth = choose_auth(&args, &config, &policy)?;
    let (listener, address) = listen(args.listen).await?;
    let store = config.ledger()?.open().await?;
    let upstreams = tokio::select! {
        upstreams = config.connect() => upstreams?,
        () = &mut stop => return Ok(Answer::Yes),
    };
    let serve = async {
        let builder = config.builder_on_ledger(&upstreams, &store, &contracts).await?;
        let sessions = Sessions::new(config.with_external_tools(builder).policy(policy).build()?);
        sessions.refresh_tools().await?;
        let mut proxy = SharedProxy::new(sessions.clone(), upstreams.unnamed.clone()).plain_names(config.plain_names);
        for (name, upstream) in upstreams.named() {
            proxy = proxy.server(name, upstream.clone());
        }
        let mut rest = config.serve.rest(&config.folder, sessions, auth)?.with_routes(proxy.router());
        if args.dev && !config.serve.signs_evidence() {
            rest = rest.evidence_key(Service::development_key(&config.folder)?);
        }
        let url = format!("http://{address}");
        let line = if out.is_json() { json!({ "listening": url }).to_string() } else { format!("listening on {url}") };
        let _ = writeln!(std::io::stdout(), "{line}");
        rest.serve(listener, stop).await
    };
    let served = serve.await;
    upstreams.close().await;
    served.and(store.close().await).map(|()| Answer::Yes)
}

fn choose_auth(args: &Args, config: &Config, policy: &Policy) -> Result<Auth> {
    let is_local = args.listen.ip().is_loopback();
    if args.dev && !is_local {
        return Err(invalid("--dev listens on loopback only; use 127.0.0.1, or set `serve.auth`"));
    }
    let auth = if args.dev {
        Auth::development(&Service::development_key(&config.folder)?)
    } else {
        config.serve.auth(&config.folder)?.ok_or_else(|| {
            invalid("the wrap file has no `serve.auth`, so no token could be trusted; add it, or try out with --dev")
        })?
    };
    if !args.dev && !policy.limits_access() {
        return Err(invalid(
            "the policy has no `access` rules, so any token could use every tool; add some, such as \
             `access: [{ match: \"*\", roles: [staff], verdict: allow }]`",
        ));
    }
    let warn = |risk: &str| tracing::warn!(target: "belay", "{risk}");
    if !args.dev && !policy.limits_rates() {
        warn("the policy has no `rate_limits`, so any caller can fill the ledger");
    }
    if policy.observes() {
        warn("the policy has `mode: observe`, so it pauses and denies nothing that `access` allows");
    }
    if !is_local {
        warn("this is plain HTTP, which shows tokens to the network; put TLS in front of it");
    }
    Ok(auth)
}
