//! The tools' HTTP server, which answers from a script and counts what reaches it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use belay::async_trait;
use belay_http::{HttpTools, Resolver, Target};
use http_body_util::{BodyExt as _, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::suite::{InjectedFault, Scenario, ScriptedReply, Silence};
use crate::result::{Result, invalid};

const RESPONSE_BYTES_MAX: usize = 64;
const BACKLOG: u32 = 128;

/// A running server, which stops when this is dropped.
pub(super) struct MockUpstream {
    port: u16,
    pub(super) counts: watch::Sender<Counts>,
    /// A port that is bound and not listened on refuses connections, and no other program can take it.
    closed: Option<TcpSocket>,
    _serving: JoinSet<()>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// The requests whose body arrived in full.
    pub(super) requests: usize,
    pub(super) delayed: usize,
    pub(super) connections_ended: usize,
    look_ups: usize,
}

impl MockUpstream {
    pub(super) fn start(scenario: &Scenario) -> Result<Self> {
        let socket = TcpSocket::new_v4().map_err(cannot_serve)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).map_err(cannot_serve)?;
        let port = socket.local_addr().map_err(cannot_serve)?.port();
        let counts = watch::Sender::default();
        let mut serving = JoinSet::new();
        let mut closed = None;
        if scenario.fault == Some(InjectedFault::PortClosed) {
            closed = Some(socket);
        } else {
            let listener = socket.listen(BACKLOG).map_err(cannot_serve)?;
            serving.spawn(serve(listener, scenario.upstream.clone().into(), counts.clone()));
        }
        Ok(Self { port, counts, closed, _serving: serving })
    }

    pub(super) fn tools(&self) -> Result<HttpTools> {
        let target = Target::new(format!("http://upstream.invalid:{}/", self.port))
            .allow_http()
            .allow_addresses(["127.0.0.1"])
            .response_bytes_max(RESPONSE_BYTES_MAX);
        let tools = HttpTools::builder().resolver(Loopback(self.counts.clone()));
        tools.bind("eval.read", target.clone()).bind("eval.write", target).build()
    }

    pub(super) fn received(&self) -> Counts {
        *self.counts.borrow()
    }

    /// Counts the attempts to call a tool. A closed port receives no request, so there the DNS look-ups are counted.
    pub(super) fn dispatches(&self) -> usize {
        if self.closed.is_some() { self.received().look_ups } else { self.received().requests }
    }

    pub(super) async fn until(&self, holds: impl Fn(&Counts) -> bool) {
        // `wait_for` fails only once every sender is dropped, and `self` holds one.
        let _ = self.counts.subscribe().wait_for(holds).await;
    }
}

struct Loopback(watch::Sender<Counts>);

#[async_trait]
impl Resolver for Loopback {
    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        self.0.send_modify(|counts| counts.look_ups += 1);
        Ok(vec![Ipv4Addr::LOCALHOST.into()])
    }
}

async fn serve(listener: TcpListener, script: Arc<[ScriptedReply]>, counts: watch::Sender<Counts>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let script = script.clone();
        let counts = counts.clone();
        connections.spawn(async move {
            let service = service_fn(|request| reply(request, &script, &counts));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            counts.send_modify(|counts| counts.connections_ended += 1);
        });
    }
}

/// Gives the script's next reply. An `Err` makes hyper close the connection without a response.
async fn reply(
    request: Request<Incoming>,
    script: &[ScriptedReply],
    counts: &watch::Sender<Counts>,
) -> io::Result<Response<Full<Bytes>>> {
    request.into_body().collect().await.map_err(io::Error::other)?;
    let mut reply = ScriptedReply::default();
    counts.send_modify(|counts| {
        reply = script.get(counts.requests).cloned().unwrap_or_default();
        counts.requests += 1;
        counts.delayed += usize::from(reply.delay_ms > 0);
    });
    tokio::time::sleep(Duration::from_millis(reply.delay_ms.into())).await;
    match reply.instead {
        Some(Silence::Hang) => std::future::pending().await,
        Some(Silence::Disconnect) => Err(io::ErrorKind::ConnectionAborted.into()),
        None => {
            let head = Response::builder().status(reply.status).header(CONTENT_TYPE, &reply.content_type);
            head.body(reply.content().into()).map_err(io::Error::other)
        }
    }
}

pub(super) fn cannot_serve(error: io::Error) -> belay::Error {
    invalid(format!("cannot serve on loopback ({error}); check the limits on threads and open files"))
}
