//! The tools of a lab as one transport, which notices for itself when they hang or die.
//!
//! An undo that was cut off says nothing about its contract. So the first call that gets no answer
//! breaks the wire, and nothing more is sent on it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use belay::{CallError, Reply, Request, ToolInfo, Transport, async_trait};
use futures_util::FutureExt as _;
use tokio::sync::SetOnce;
use tokio::time::timeout;

#[derive(Clone)]
pub(super) struct Wire(Arc<Shared>);

struct Shared {
    transports: Vec<Box<dyn Transport>>,
    tools: Vec<ToolInfo>,
    /// The position of each tool's transport.
    by_tool: HashMap<String, usize>,
    patience: Duration,
    broken: SetOnce<String>,
}

impl Wire {
    pub(super) async fn new(transports: Vec<Box<dyn Transport>>, patience: Duration) -> Result<Self, String> {
        let (mut tools, mut by_tool) = (Vec::new(), HashMap::new());
        for (at, transport) in transports.iter().enumerate() {
            let listed = answer(patience, transport.tools()).await;
            let listed = listed.map_err(|error| format!("the tools could not be listed: {error}"))?;
            by_tool.extend(listed.iter().map(|tool| (tool.name.clone(), at)));
            tools.extend(listed);
        }
        Ok(Self(Arc::new(Shared { transports, tools, by_tool, patience, broken: SetOnce::new() })))
    }

    /// Runs work that uses the wire, and gives the cause in its place if the wire breaks.
    pub(super) async fn watch<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        tokio::select! {
            biased;
            cause = self.0.broken.wait() => Err(cause.clone()),
            done = work => self.0.broken.get().cloned().map_or(Ok(done), Err),
        }
    }
}

#[async_trait]
impl Transport for Wire {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(self.0.tools.clone())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let Shared { transports, by_tool, patience, broken, .. } = &*self.0;
        if let Some(cause) = broken.get() {
            return Err(CallError::not_sent(cause));
        }
        let mut flight =
            Flight { broken, tool: request.tool(), cause: Some("it was past its contract's `timeout_ms`".into()) };
        let answer = match request.route(|name| by_tool.get(name)).and_then(|at| transports.get(*at)) {
            Some(transport) => answer(*patience, async { transport.call(request).await }).await,
            None => Err(CallError::not_sent("the server has no such tool")),
        };
        // A server that is busy has not said no.
        let is_refusal = |error: &CallError| {
            error.is_tool_error() || (matches!(error, CallError::Rejected(_)) && !error.code().is_retryable())
        };
        flight.cause = answer.as_ref().err().filter(|error| !is_refusal(error)).map(ToString::to_string);
        answer
    }
}

/// Breaks the wire when it ends with a cause, which it also does if the governor stops waiting.
struct Flight<'a> {
    broken: &'a SetOnce<String>,
    tool: &'a str,
    cause: Option<String>,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if let Some(cause) = &self.cause {
            self.broken.set(format!("`{}` gave no usable answer: {cause}", self.tool)).ok();
        }
    }
}

async fn answer<T>(patience: Duration, call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    match timeout(patience, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => Err(CallError::lost("it panicked")),
        Err(_) => Err(CallError::lost(format!("it was silent for {patience:?}"))),
    }
}
