//! What a tool is given beside its arguments.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use belay_core::Request;

/// The host's state, and the [`Request`] that a tool is serving. The request's methods, such as
/// [`scope`](Request::scope) and [`attachment`](Request::attachment), are called on the context itself.
pub struct Context<App> {
    app: Arc<App>,
    request: Request,
}

impl<App> Context<App> {
    /// Makes a context by hand, as the test of a tool does, or a host that runs a tool under a [permit](crate::permit).
    pub fn new(app: Arc<App>, request: Request) -> Self {
        Self { app, request }
    }

    /// Returns the state of the [`Toolbox`](super::Toolbox).
    pub fn app(&self) -> &App {
        &self.app
    }
}

impl<App> Deref for Context<App> {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl<App> fmt::Debug for Context<App> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("tool", &self.request.tool()).finish_non_exhaustive()
    }
}
