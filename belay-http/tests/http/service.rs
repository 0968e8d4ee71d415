//! A bank behind the REST service, and a client that holds every answer against the OpenAPI document.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use belay::store::{Commit, Digest, Listed, Notifications, Page, Record, StoreError};
use belay::{
    CallError, ContractSet, Governor, MemoryStore, Policy, Principal, SessionId, Sessions, SigningKey, Store, Tools,
    Value, json,
};
use belay_http::{Auth, Rest};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, RwLock, oneshot};
use tokio::task::JoinHandle;

pub(crate) const OPEN: &str = "access: [{ match: '*', verdict: allow }]\n";
pub(crate) static OPENAPI: LazyLock<Value> =
    LazyLock::new(|| belay::parse_json(include_bytes!("../../src/rest/openapi.json")).unwrap());

const CONTRACTS: &str = r#"
- { namespace: a, name: b, version: 1.0.0, description: x, operation_class: mutation,
    input_schema: { type: object }, output_schema: { type: object } }
- { namespace: bank, name: balance, version: 1.0.0, description: Reads, operation_class: read,
    input_schema: { type: object, additionalProperties: { type: [integer, boolean] } }, output_schema: { type: object } }
- { belay_contract: "0.2", tool: bank.charge, version: 1.0.0, reversibility: reversible,
    input_schema: { properties: { cents: { type: integer } } },
    effects: [{ type: spend, resource: card, count: 1 }], undo: { tool: bank.refund, args: { cents: $args.cents } } }
- { belay_contract: "0.2", tool: bank.charge, version: 2.0.0, reversibility: irreversible, effects: [] }
- { belay_contract: "0.2", tool: bank.wire, version: 1.0.0, reversibility: irreversible,
    effects: [{ type: spend, resource: account, count: 1 }] }
- { belay_contract: "0.2", tool: bank.unbound, version: 1.0.0, reversibility: irreversible, effects: [] }
"#;

#[derive(Default)]
pub(crate) struct World {
    calls: Mutex<Vec<String>>,
    /// A tool waits for this after it has acted.
    pub(crate) gate: RwLock<()>,
    pub(crate) acted: Notify,
    /// A change to the contracts, for the services that start from now on.
    pub(crate) edit: Mutex<Option<(&'static str, &'static str)>>,
}

impl World {
    pub(crate) fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }

    fn tools(self: &Arc<Self>) -> Tools {
        let tool = |name: &'static str| {
            let world = self.clone();
            move |args: Value| {
                let world = world.clone();
                async move {
                    world.calls.lock().unwrap().push(format!("{name} {args}"));
                    world.acted.notify_one();
                    drop(world.gate.read().await);
                    match args.as_object().unwrap().keys().next_back().map(String::as_str) {
                        Some("lose") => Err(CallError::lost("hunter2 broke")),
                        Some("refuse") => Err(CallError::rejected("hunter2 says no")),
                        Some("moving") => Ok(json!({ "calls": world.calls().len() })),
                        _ => Ok(json!({ "ok": true })),
                    }
                }
            }
        };
        let mutations = ["a.b", "bank.charge", "bank.refund", "bank.wire"];
        let tools = Tools::new().read("bank.balance", tool("bank.balance"));
        mutations.into_iter().fold(tools, |tools, name| tools.mutation(name, tool(name)))
    }
}

/// A store that several services share, and that can be switched off or held up.
#[derive(Clone, Default)]
pub(crate) struct Switched(Arc<MemoryStore>, pub(crate) Arc<AtomicBool>, Arc<Hold>);

/// Holds up the commits, and the reads of events.
#[derive(Default)]
struct Hold {
    gate: RwLock<()>,
    reached: Notify,
}

impl Hold {
    async fn pass(&self) {
        if self.gate.try_read().is_err() {
            self.reached.notify_one();
            drop(self.gate.read().await);
        }
    }
}

impl Switched {
    /// Sends a request, and hangs up while that waits for the store. The store goes on once the service has noticed.
    pub(crate) async fn hang_up_while_held(&self, client: &Client, line: &str, body: &Value) {
        let _held = self.2.gate.write().await;
        let body = body.to_string();
        let mut stream = client.open(line, format!("content-length: {}\r\n\r\n{body}", body.len())).await;
        self.2.reached.notified().await;
        stream.shutdown().await.unwrap();
        assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
    }

    fn on(&self) -> Result<&MemoryStore, StoreError> {
        if self.1.load(Ordering::SeqCst) { Err(StoreError::Failed("db.internal is down".into())) } else { Ok(&self.0) }
    }
}

#[belay::async_trait]
impl Store for Switched {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.2.pass().await;
        self.on()?.commit(commit).await
    }
    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.2.pass().await;
        self.on()?.events(session, after, limit).await
    }
    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.on()?.record(key).await
    }
    async fn scan(&self, prefix: &str, after: Option<&str>, max: usize) -> Result<Vec<(String, Record)>, StoreError> {
        self.on()?.scan(prefix, after, max).await
    }
    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.on()?.blob(digest).await
    }
    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        self.on()?.sessions(after, limit).await
    }
    async fn listen(&self) -> Option<Notifications> {
        self.0.listen().await
    }
}

pub(crate) fn key() -> SigningKey {
    SigningKey::from_seed([7; 32])
}

pub(crate) struct Service {
    pub(crate) address: SocketAddr,
    pub(crate) world: Arc<World>,
    pub(crate) governor: Governor,
    pub(crate) stop: oneshot::Sender<()>,
    pub(crate) serving: JoinHandle<()>,
}

pub(crate) fn governor(policy: &str, store: impl Store, world: &Arc<World>) -> Governor {
    builder(policy, store, world).build().unwrap()
}

pub(crate) fn builder(policy: &str, store: impl Store, world: &Arc<World>) -> belay::Builder {
    let contracts = world.edit.lock().unwrap().map_or(CONTRACTS.into(), |(old, new)| CONTRACTS.replace(old, new));
    let (contracts, policy) = (ContractSet::from_yaml(&contracts).unwrap(), Policy::from_yaml(policy).unwrap());
    Governor::builder().contracts(contracts).policy(policy).store(store).transport(world.tools())
}

impl Service {
    pub(crate) async fn start(policy: &str) -> Self {
        Self::on(policy, MemoryStore::new(), &Arc::default(), |rest| rest).await
    }

    pub(crate) async fn on(policy: &str, store: impl Store, world: &Arc<World>, set: fn(Rest) -> Rest) -> Self {
        Self::of(governor(policy, store, world), world, set).await
    }

    pub(crate) async fn of(governor: Governor, world: &Arc<World>, set: fn(Rest) -> Rest) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let rest = set(Rest::new(Sessions::new(governor.clone()), Auth::development(&key())).evidence_key(key()));
        let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
        let serving = tokio::spawn(async { rest.serve(listener, async { drop(stopped.await) }).await.unwrap() });
        Self { address, world: world.clone(), governor, stop, serving }
    }

    pub(crate) fn client(&self, subject: &str, roles: &[&str]) -> Client {
        Client::new(self.address, subject, roles)
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) address: SocketAddr,
    pub(crate) headers: String,
}

#[derive(Debug)]
pub(crate) struct Heard {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) bytes: Vec<u8>,
    pub(crate) body: Value,
}

impl Heard {
    /// The status, and the error's code or the word in `status`.
    pub(crate) fn gist(&self) -> String {
        let word = self.body["error"]["code"].as_str().or(self.body["status"].as_str());
        format!("{} {}", self.status, word.unwrap_or_default())
    }

    #[track_caller]
    pub(crate) fn is(self, gist: &str) -> Value {
        assert_eq!(self.gist(), gist, "{}", self.body);
        self.body
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The body of SentinelMCP's routes.
pub(crate) fn asking(reference: &str, arguments: Value) -> Value {
    let (tool, version) = reference.split_once('@').unwrap_or((reference, "1.0.0"));
    let (namespace, name) = tool.rsplit_once('.').unwrap();
    json!({ "tool": { "namespace": namespace, "name": name, "version": version }, "arguments": arguments })
}

impl Client {
    pub(crate) fn new(address: SocketAddr, subject: &str, roles: &[&str]) -> Self {
        let caller = Principal::new(subject).unwrap().with_roles(roles).unwrap();
        let token = belay_http::development_token(&key(), &caller, Duration::from_secs(3_600)).unwrap();
        Self { address, headers: format!("authorization: Bearer {token}\r\n") }
    }

    /// Sends a head and whatever follows it, and leaves the connection open.
    pub(crate) async fn open(&self, line: &str, rest: impl AsRef<[u8]>) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        let head = format!("{line} HTTP/1.0\r\n{}", self.headers);
        let head = if rest.as_ref().starts_with(b"transfer") {
            head.replace("1.0\r\n", "1.1\r\nconnection: close\r\n")
        } else {
            head
        };
        stream.write_all(&[head.as_bytes(), rest.as_ref()].concat()).await.unwrap();
        stream
    }

    pub(crate) async fn raw(&self, line: &str, rest: impl AsRef<[u8]>) -> Heard {
        let mut bytes = Vec::new();
        // A server that refuses what it has not read resets the connection after its answer.
        let _ = self.open(line, rest).await.read_to_end(&mut bytes).await;
        let end = bytes.windows(4).position(|end| end == b"\r\n\r\n").unwrap();
        let head = String::from_utf8(bytes.drain(..end + 4).collect()).unwrap().to_lowercase();
        let body = belay::exact::Json::parse_strict(&bytes).unwrap_or_default().into_value();
        let heard = Heard { status: head[9..12].parse().unwrap(), head, bytes, body };
        check_documented(line, &heard);
        heard
    }

    pub(crate) async fn send(&self, line: &str, body: &str) -> Heard {
        self.raw(line, format!("content-length: {}\r\n\r\n{body}", body.len())).await
    }

    pub(crate) async fn get(&self, path: &str) -> Heard {
        self.send(&format!("GET {path}"), "").await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Heard {
        let (line, heard) = (format!("POST {path}"), self.send(&format!("POST {path}"), &body.to_string()).await);
        if let Some(schema) =
            operation(&line).and_then(|it| it.pointer("/requestBody/content/application~1json/schema"))
        {
            assert!(heard.status >= 300 || fits(schema, &body), "{line} took {body}");
        }
        heard
    }

    pub(crate) async fn call(&self, session: &str, tool: &str, arguments: Value) -> Heard {
        self.post(&format!("/v1/sessions/{session}/calls"), json!({ "tool": tool, "arguments": arguments })).await
    }

    /// Returns the body that confirms the call, but for its key.
    pub(crate) async fn preview(&self, tool: &str, arguments: Value) -> Value {
        let mut body = asking(tool, arguments);
        let mut preview = self.post("/v1/mutations/preview", body.clone()).await.is("201 confirmation_required");
        body["confirmation_token"] = preview["preview"]["confirmation_token"].take();
        body
    }

    pub(crate) async fn confirm(&self, previewed: &Value, key: &str) -> Heard {
        let mut body = previewed.clone();
        body["idempotency_key"] = key.into();
        self.post("/v1/mutations/confirm", body).await
    }
}

fn operation(line: &str) -> Option<&'static Value> {
    let (method, path) = line.split_once(' ').unwrap();
    let is_it = |pattern: &str| {
        pattern.split('/').count() == path.split('/').count()
            && pattern.split('/').zip(path.split('/')).all(|(wanted, part)| wanted == part || wanted.starts_with('{'))
    };
    OPENAPI["paths"].as_object().unwrap().iter().find(|(pattern, _)| is_it(pattern))?.1.get(method.to_lowercase())
}

fn fits(schema: &Value, value: &Value) -> bool {
    let whole = json!({ "allOf": [schema], "components": { "schemas": OPENAPI["components"]["schemas"] } });
    jsonschema::is_valid(&whole, value)
}

fn check_documented(line: &str, heard: &Heard) {
    let Some(operation) = operation(line).filter(|_| !heard.body.is_null()) else { return };
    let failure = Some(&OPENAPI["components"]["responses"]["Error"]).filter(|_| heard.status >= 400);
    let response = operation["responses"].get(heard.status.to_string()).or(failure).expect(line);
    assert!(fits(&response["content"]["application/json"]["schema"], &heard.body), "{line} gave {}", heard.body);
}
