//! The tools of a lab as one transport, which detects when they hang or die.
//!
//! An undo that was cut off says nothing about its contract. So the first call that gets no answer
//! marks the transport as broken, and nothing more is sent on it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use belay::{CallError, Reply, Request, ToolInfo, Transport, async_trait};
use futures_util::FutureExt as _;
use tokio::sync::SetOnce;
use tokio::time::timeout;

#[derive(Clone)]
pub(super) struct MonitoredTransport(Arc<Shared>);

struct Shared {
    transports: Vec<Box<dyn Transport>>,
    tools: Vec<ToolInfo>,
    /// The position of each tool's transport.
    by_tool: HashMap<String, usize>,
    time_limit: Duration,
    broken: SetOnce<String>,
}

impl MonitoredTransport {
    pub(super) async fn new(transports: Vec<Box<dyn Transport>>, time_limit: Duration) -> Result<Self, String> {
        let mut tools = Vec::new();
        let mut by_tool = HashMap::new();
        for (at, transport) in transports.iter().enumerate() {
            let listed = answer(time_limit, transport.tools()).await;
            let listed = listed.map_err(|error| format!("the tools could not be listed: {error}"))?;
            by_tool.extend(listed.iter().map(|tool| (tool.name.clone(), at)));
            tools.extend(listed);
        }
        Ok(Self(Arc::new(Shared { transports, tools, by_tool, time_limit, broken: SetOnce::new() })))
    }

    /// Runs `work`, which uses this transport. If the transport breaks, returns the cause in place of the result.
    pub(super) async fn watch<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        tokio::select! {
            biased;
            cause = self.0.broken.wait() => Err(cause.clone()),
            done = work => self.0.broken.get().cloned().map_or(Ok(done), Err),
        }
    }
}

#[async_trait]
impl Transport for MonitoredTransport {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(self.0.tools.clone())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let Shared { transports, by_tool, time_limit, broken, .. } = &*self.0;
        if let Some(cause) = broken.get() {
            return Err(CallError::not_sent(cause));
        }
        let mut guard =
            CallGuard { broken, tool: request.tool(), cause: Some("it was past its contract's `timeout_ms`".into()) };
        let answer = match request.route(|name| by_tool.get(name)).and_then(|at| transports.get(*at)) {
            Some(transport) => answer(*time_limit, async { transport.call(request).await }).await,
            None => Err(CallError::not_sent("the server has no such tool")),
        };
        // A retryable rejection means that the server is busy, which is no answer from the tool.
        let is_refusal = |error: &CallError| {
            error.is_tool_error() || (matches!(error, CallError::Rejected(_)) && !error.code().is_retryable())
        };
        guard.cause = answer.as_ref().err().filter(|error| !is_refusal(error)).map(ToString::to_string);
        answer
    }
}

/// Marks the transport as broken if it is dropped with a `cause`. The cause is set until the call returns, so a call
/// that the governor cancels breaks the transport too.
struct CallGuard<'a> {
    broken: &'a SetOnce<String>,
    tool: &'a str,
    cause: Option<String>,
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        if let Some(cause) = &self.cause {
            self.broken.set(format!("`{}` gave no usable answer: {cause}", self.tool)).ok();
        }
    }
}

async fn answer<T>(time_limit: Duration, call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    match timeout(time_limit, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => Err(CallError::lost("it panicked")),
        Err(_) => Err(CallError::lost(format!("it was silent for {time_limit:?}"))),
    }
}
