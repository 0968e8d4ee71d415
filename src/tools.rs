//! Async closures in this process, as a transport.

use std::collections::HashMap;
use std::fmt;

use async_trait::async_trait;
use belay_core::exact::{Json, Object};
use belay_core::{CallError, Reply, Request, ToolInfo};
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::transport::Transport;

type Handler = Box<dyn Fn(&Request) -> Result<BoxFuture<'static, Result<Json, CallError>>, CallError> + Send + Sync>;

/// Tools that are async closures. Arguments and results are [`Value`]s, or any types that serde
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
    pub fn tool<A, R, F>(mut self, info: ToolInfo, tool: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned,
        R: Serialize,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        let handler = move |request: &Request| {
            let args = read_arguments(request)
                .map_err(|error| CallError::rejected(format!("the arguments do not fit: {error}")))?;
            let unwritable = |error| CallError::lost(format!("it ran, and its result is not JSON: {error}"));
            Ok(tool(args).map(move |result| Json::of(&result?).map_err(unwritable)).boxed())
        };
        self.handlers.insert(info.name.clone(), Box::new(handler));
        self.listed.push(info);
        self
    }
}

fn read_arguments<A: DeserializeOwned>(request: &Request) -> Result<A, serde_json::Error> {
    let args = request.exact_args();
    let from_text = || serde_json::from_slice(&args.to_vec());
    if args.has_long_integer() {
        // From text, a `Value` would get it rounded. So it gets a string, and only a type such as `u128` gets a number.
        return A::deserialize(request.args()).or_else(|_| from_text());
    }
    match from_text() {
        Err(error) if args.as_object().is_some_and(Object::is_empty) => A::deserialize(Value::Null).or(Err(error)),
        // serde_json reads no text that is very deep, or has half of a surrogate pair. Its errors from a `Value` also
        // name no line and column, which mean nothing to a caller.
        Err(_) => A::deserialize(request.args()),
        read => read,
    }
}

#[async_trait]
impl Transport for Tools {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(self.listed.clone())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let handler = request
            .route(|name| self.handlers.get(name))
            .ok_or_else(|| CallError::not_sent(format!("there is no tool `{}`", request.tool())))?;
        handler(request)?.await.map(|result| Reply::exact(result, None))
    }
}

impl fmt::Debug for Tools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.listed.iter().map(|tool| &tool.name)).finish()
    }
}
