//! Turns a step into a request, and sends it on a connection of its own.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use belay::{Principal, SigningKey, Value, json};
use http_body_util::BodyExt as _;
use hyper::Request;
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONNECTION, HOST};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::suite::{Route, Step};

const TOKEN_LIFETIME: Duration = Duration::from_secs(3_600);

pub(super) struct Client {
    agent: String,
    operator: String,
    /// The answer to the last preview that worked.
    pub(super) preview: Value,
}

/// One of the service's envelopes.
pub(super) struct Envelope(pub(super) Value);

impl Envelope {
    pub(super) fn error(&self) -> Option<&str> {
        self.0["error"]["code"].as_str()
    }

    pub(super) fn is_reused(&self) -> bool {
        self.0["replayed"] == true
    }

    pub(super) fn outcome(&self) -> &str {
        self.error().unwrap_or(if self.is_reused() { "reused" } else { "success" })
    }
}

impl Client {
    pub(super) fn new(key: &SigningKey) -> crate::result::Result<Self> {
        let token = |caller: Principal| belay_http::development_token(key, &caller, TOKEN_LIFETIME);
        let operator = token(Principal::new("person")?.with_roles(["operator"])?)?;
        Ok(Self { agent: token(Principal::new("agent")?)?, operator, preview: Value::Null })
    }

    /// Sends a step's request as client `number`. Dropping the future closes the connection.
    pub(super) async fn send(&self, to: SocketAddr, step: &Step, number: usize) -> Result<Envelope, String> {
        self.exchange(to, step, number).await.map_err(|error| format!("no usable answer came ({error})"))
    }

    async fn exchange(&self, to: SocketAddr, step: &Step, number: usize) -> Result<Envelope, Box<dyn Error>> {
        let (path, token, body) = self.request(step, number);
        let mut request = Request::post(path)
            .header(HOST, to.to_string())
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(CONNECTION, "close");
        if step.race.is_some() {
            // Each client gets its own session, since the mutations of one session run in turn and would not race.
            request = request.header("belay-session", format!("client-{number}"));
        }
        let (mut sender, connection) = http1::handshake(TokioIo::new(TcpStream::connect(to).await?)).await?;
        let request = request.body(body.to_string())?;
        let answer = async {
            let response = sender.send_request(request).await?;
            Ok((response.status(), response.collect().await?.to_bytes()))
        };
        let ((status, body), ()) = tokio::try_join!(answer, connection)?;
        let answer = Envelope(serde_json::from_slice(&body)?);
        if status.is_success() == answer.error().is_some() {
            return Err(format!("the status {status} came with `{}`", answer.outcome()).into());
        }
        Ok(answer)
    }

    fn request(&self, step: &Step, number: usize) -> (String, &str, Value) {
        let arguments = step.arguments.clone().unwrap_or_else(|| json!({}));
        let call = |name: &str| {
            let tool = json!({ "namespace": "eval", "name": step.tool.as_deref().unwrap_or(name), "version": "1.0.0" });
            json!({ "tool": tool, "arguments": arguments })
        };
        match step.send {
            Route::Execute => ("/v1/execute".into(), &self.agent, call("read")),
            Route::Preview => ("/v1/mutations/preview".into(), &self.agent, call("write")),
            Route::Confirm => {
                let mut body = call("write");
                let issued = self.preview["preview"]["confirmation_token"].as_str();
                body["confirmation_token"] = step.token.as_deref().or(issued).into();
                let key = step.key.as_deref().unwrap_or("key");
                body["idempotency_key"] = key.replace("{client}", &number.to_string()).into();
                ("/v1/mutations/confirm".into(), &self.agent, body)
            }
            Route::Resolve => {
                let session = self.preview["session_id"].as_str().unwrap_or("none");
                (format!("/v1/operator/sessions/{session}/resolve"), &self.operator, arguments)
            }
        }
    }
}
