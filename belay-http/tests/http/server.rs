//! A server that answers with the bytes that it is given, and keeps the requests.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use belay::{CallError, Request, Transport as _, Value, json};
use belay_http::{HttpTools, Resolver, Target};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncBufReadExt as _, AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// In place of an answer: the server says nothing, and keeps the connection open.
pub(crate) const SILENCE: &[u8] = b"...";

#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) connection: usize,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) body: Value,
    pub(crate) text: String,
}

#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) port: u16,
    /// The last is repeated. One that does not keep the connection alive ends it.
    answers: Arc<Vec<Vec<u8>>>,
    received: Arc<Mutex<Vec<Received>>>,
}

pub(crate) fn answer(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    let head = format!("HTTP/1.1 {status} X\r\nconnection: keep-alive\r\n{headers}content-length: {length}\r\n\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

pub(crate) fn ok(body: impl AsRef<[u8]>) -> Vec<u8> {
    answer(200, "content-type: application/json\r\n", body)
}

impl Server {
    pub(crate) async fn start(answers: impl Into<Vec<Vec<u8>>>) -> Self {
        Self::listen(answers.into(), None).await
    }

    /// Also returns its certificate.
    pub(crate) async fn with_tls(name: &str) -> (Self, String) {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let config = rustls::ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = config.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into());
        (Self::listen(vec![ok("1")], Some(Arc::new(config.unwrap()).into())).await, made.cert.pem())
    }

    async fn listen(answers: Vec<Vec<u8>>, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { port: listener.local_addr().unwrap().port(), answers: answers.into(), received: Arc::default() };
        let shared = server.clone();
        tokio::spawn(async move {
            for connection in 0.. {
                let ((stream, _), server, tls) = (listener.accept().await.unwrap(), shared.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => server.serve(tls.accept(stream).await?, connection).await,
                        None => server.serve(stream, connection).await,
                    }
                });
            }
        });
        server
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin, connection: usize) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if stream.read_line(&mut head).await? == 0 {
                    return Ok(());
                }
            }
            let mut request =
                Received { connection, head: head.to_lowercase(), body: Value::Null, text: String::new() };
            let mut body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
            stream.read_exact(&mut body).await?;
            request.body = belay::parse_json(&body).unwrap_or_default();
            request.text = String::from_utf8_lossy(&body).into();
            let answer = &self.answers[self.received().len().min(self.answers.len() - 1)];
            self.received.lock().unwrap().push(request);
            if answer == SILENCE {
                return std::future::pending().await;
            }
            stream.write_all(answer).await?;
            if !String::from_utf8_lossy(answer).contains("keep-alive") {
                return Ok(());
            }
        }
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub(crate) fn target(&self, path: &str) -> Target {
        Target::new(format!("http://127.0.0.1:{}{path}", self.port)).allow_http().allow_addresses(["127.0.0.1"])
    }
}

impl Received {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

/// Gives every name these addresses, and fails if there are none.
#[derive(Clone)]
pub(crate) struct Dns(pub(crate) Arc<Mutex<Vec<IpAddr>>>);

impl Dns {
    pub(crate) fn of(addresses: &[&str]) -> Self {
        Self(Arc::new(Mutex::new(addresses.iter().map(|address| address.parse().unwrap()).collect())))
    }
}

#[belay::async_trait]
impl Resolver for Dns {
    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Some(self.0.lock().unwrap().clone()).filter(|found| !found.is_empty()).ok_or_else(|| io::Error::other("no DNS"))
    }
}

pub(crate) fn only(target: Target) -> HttpTools {
    HttpTools::builder().bind("tool", target).build().unwrap()
}

pub(crate) async fn call(tools: &HttpTools, tool: &str) -> Result<Value, CallError> {
    tools.call(&Request::new(tool, json!({}))).await.map(|reply| reply.result)
}

/// Returns what an error says of the world, and its code.
pub(crate) fn fate(error: &CallError) -> String {
    let kind = match error {
        CallError::NotSent(_) => "not sent",
        CallError::Rejected(_) => "rejected",
        CallError::Lost(_) => "lost",
    };
    format!("{kind}, {}", error.code())
}
