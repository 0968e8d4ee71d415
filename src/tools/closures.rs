//! Async closures in this process, as a transport.

use std::collections::HashMap;
use std::fmt;

use async_trait::async_trait;
use belay_core::{CallError, Reply, Request, ToolInfo};
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::json;
use crate::permit::to_reply;
use crate::transport::Transport;

/// A tool that has been started.
pub(super) type Running = BoxFuture<'static, Result<Reply, CallError>>;

type Handler = Box<dyn Fn(&Request) -> Result<Running, CallError> + Send + Sync>;

/// Tools that are async closures. Arguments and results are [`Value`](crate::Value)s, or any types that serde
/// can read and write. A tool with no arguments may take `()`.
///
/// A closure's error says what is known about the world. Return [`CallError::rejected`] only if
/// nothing was changed, and [`CallError::lost`] in doubt. A panic counts as lost. A closure must
/// not block its thread, or no deadline can end it. One that is named `tool@version` serves that
/// version alone.
///
/// ```
/// use belay::{CallError, Tools};
///
/// #[derive(serde::Deserialize)]
/// struct Transfer {
///     cents: u64,
/// }
///
/// let tools = Tools::new()
///     .read("balance", |()| async { Ok(1_200) })
///     .mutation("transfer", |transfer: Transfer| async move {
///         if transfer.cents > 1_200 { Err(CallError::rejected("not enough money")) } else { Ok("sent") }
///     });
/// ```
#[derive(Default)]
#[must_use]
pub struct Tools {
    listed: Vec<ToolInfo>,
    handlers: HashMap<String, Handler>,
}

impl Tools {
    /// Starts with no tools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool that changes nothing. It needs no contract, and can serve as a capture.
    pub fn read<A, R, F>(self, name: impl Into<String>, tool: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        self.tool(ToolInfo::new(name).read_only(true), tool)
    }

    /// Adds a tool that changes something. An agent can call it only if it has a contract; an undo
    /// can call it in any case.
    pub fn mutation<A, R, F>(self, name: impl Into<String>, tool: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        self.tool(ToolInfo::new(name).read_only(false), tool)
    }

    /// Adds a tool with a description of its own, such as an input schema.
    pub fn tool<A, R, F>(self, info: ToolInfo, tool: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        self.with_handler(info, move |args, _| tool(args))
    }

    /// Adds a tool that is also given the [`Request`]: its session, principal, scope, step, purpose, idempotency key and
    /// attachment.
    ///
    /// ```
    /// use belay::{Request, ToolInfo, Tools};
    ///
    /// let whoami = |(): (), request: Request| async move { Ok(request.scope().map(String::from)) };
    /// let tools = Tools::new().tool_with_request(ToolInfo::new("whoami").read_only(true), whoami);
    /// ```
    pub fn tool_with_request<A, R, F>(
        self,
        info: ToolInfo,
        tool: impl Fn(A, Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        self.with_handler(info, move |args, request| tool(args, request.clone()))
    }

    fn with_handler<A, R, F>(mut self, info: ToolInfo, tool: impl Fn(A, &Request) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        let handler = move |request: &Request| {
            let args = json::read_arguments(request.exact_args()).map_err(CallError::rejected)?;
            let running = tool(args, request);
            Ok(async move { to_reply(running.await) }.boxed())
        };
        self.handlers.insert(info.name.clone(), Box::new(handler));
        self.listed.push(info);
        self
    }
}

#[async_trait]
impl Transport for Tools {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(self.listed.clone())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let handler = request.route(|name| self.handlers.get(name));
        handler.ok_or_else(|| no_such_tool(request))?(request)?.await
    }
}

impl fmt::Debug for Tools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.listed.iter().map(|tool| &tool.name)).finish()
    }
}

pub(super) fn no_such_tool(request: &Request) -> CallError {
    CallError::not_sent(format!("there is no tool `{}`", request.tool()))
}
