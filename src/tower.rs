//! A `tower` layer that governs the calls to a service which runs tools.
//!
//! ```
//! use belay::tower::GovernLayer;
//! use belay::{Call, Governor, Outcome, Principal, Request, ToolInfo, Tools, Value, json};
//! use tower::{Layer as _, ServiceExt as _, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let contract = "{ belay_contract: '0.2', tool: echo, reversibility: irreversible, effects: [{ type: read, resource: echo }] }";
//! let governor = Governor::builder().contracts(belay::ContractSet::from_yaml(contract)?).external_tool("echo").build()?;
//! let session = governor.start(Principal::new("support-bot")?).await?;
//!
//! let executor = service_fn(|request: Request| async move { Ok::<Value, std::io::Error>(request.args().clone()) });
//! let governed = GovernLayer::new(session).layer(executor);
//! let outcome = governed.oneshot(Call::new("echo", json!({ "say": "hello" }))).await?;
//! assert!(matches!(outcome, Outcome::Done(done) if done.result["say"] == "hello"));
//! # Ok(())
//! # }
//! ```

use std::sync::Arc;
use std::task::{Context, Poll};
use std::{error, fmt, mem};

use belay_core::{Call, CallError, Code, Error, Outcome, Request};
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use serde::Serialize;
use tower_layer::Layer;
use tower_service::Service;

use crate::Session;
use crate::permit::{Begun, to_reply};
use crate::timeout::within;

type Classify<E> = Arc<dyn Fn(&E) -> CallError + Send + Sync>;

/// Makes a service that takes a [`Request`] into one that takes a [`Call`], and runs it only under a
/// [permit](crate::permit) of one session. `E` is the inner service's error.
///
/// Put any layer that retries outside this one, where each try is judged and recorded.
pub struct GovernLayer<E> {
    session: Session,
    classify: Classify<E>,
}

impl<E: fmt::Display + 'static> GovernLayer<E> {
    /// Governs in this session. Each error of the service counts as a [tool's error](CallError::tool_error), which may have
    /// come after the effect.
    pub fn new(session: Session) -> Self {
        Self::classifying(session, |error| CallError::tool_error(error))
    }
}

impl<E> GovernLayer<E> {
    /// Governs in this session, and asks `classify` what an error of the service says about the world.
    pub fn classifying(session: Session, classify: impl Fn(&E) -> CallError + Send + Sync + 'static) -> Self {
        Self { session, classify: Arc::new(classify) }
    }
}

impl<S, E> Layer<S> for GovernLayer<E> {
    type Service = Govern<S, E>;

    fn layer(&self, inner: S) -> Govern<S, E> {
        Govern { inner, layer: self.clone() }
    }
}

/// The service that a [`GovernLayer`] makes.
///
/// It drops the inner service's future at the permit's deadline. The outcome is then unknown, as it is if this service's
/// own future is dropped while the tool runs.
pub struct Govern<S, E> {
    inner: S,
    layer: GovernLayer<E>,
}

/// Why a [`Govern`] service has no plain outcome to give.
#[derive(Debug)]
#[non_exhaustive]
pub enum GovernError<E> {
    /// The inner service answered with its own error. The outcome is what the ledger has made of that.
    Tool(E, Box<Outcome>),
    /// The inner service cannot take a call. Nothing was begun.
    NotReady(E),
    /// Belay could not decide, and no mutation was run.
    Belay(Error),
}

impl<S, E> Service<Call> for Govern<S, E>
where
    S: Service<Request, Error = E> + Clone + Send + 'static,
    S::Response: Serialize,
    S::Future: Send,
    E: Send + 'static,
{
    type Response = Outcome;
    type Error = GovernError<E>;
    type Future = BoxFuture<'static, Result<Outcome, GovernError<E>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx).map_err(GovernError::NotReady)
    }

    fn call(&mut self, call: Call) -> Self::Future {
        // The service that was found ready has to take the call, so the clone stays behind.
        let clone = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, clone);
        let GovernLayer { session, classify } = self.layer.clone();
        let governing = async move {
            let permit = match session.begin(call).await.map_err(GovernError::Belay)? {
                Begun::Answered(outcome) => return Ok(outcome),
                Begun::Permitted(permit) => permit,
            };
            let running = inner.call(permit.request().clone()).map(|answer| answer.map(|result| to_reply(Ok(result))));
            let (reply, own_error) = match within(permit.time_left(), running).await {
                Some(Ok(reply)) => (reply, None),
                Some(Err(error)) => (Err(classify(&error)), Some(error)),
                None => (Err(CallError::lost("no answer before the deadline").with_code(Code::UpstreamTimeout)), None),
            };
            match (permit.finish_with(reply).await.map_err(GovernError::Belay)?, own_error) {
                // A `reconcile` read may have found that the call took effect all the same.
                (outcome @ Outcome::Done(_), _) | (outcome, None) => Ok(outcome),
                (outcome, Some(error)) => Err(GovernError::Tool(error, Box::new(outcome))),
            }
        };
        governing.boxed()
    }
}

impl<E> Clone for GovernLayer<E> {
    fn clone(&self) -> Self {
        Self { session: self.session.clone(), classify: self.classify.clone() }
    }
}

impl<S: Clone, E> Clone for Govern<S, E> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<E> fmt::Debug for GovernLayer<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GovernLayer").field(&self.session).finish()
    }
}

impl<S, E> fmt::Debug for Govern<S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Govern").field(&self.layer.session).finish()
    }
}

impl<E> fmt::Display for GovernError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tool(_, outcome) => outcome.fmt(f),
            Self::NotReady(_) => f.write_str("the service that runs the tools cannot take a call"),
            Self::Belay(error) => error.fmt(f),
        }
    }
}

impl<E: error::Error + 'static> error::Error for GovernError<E> {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::Tool(error, _) | Self::NotReady(error) => Some(error),
            Self::Belay(error) => error.source(),
        }
    }
}
