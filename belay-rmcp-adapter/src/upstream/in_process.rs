//! An rmcp server as tasks of this process, behind pipes in memory.
//!
//! It gets the same lines as a child would, so everything above the pipes treats the two alike.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use rmcp::model::{ClientNotification, ClientRequest, ProtocolVersion, ServerConfig, ServerResult};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, Service, ServiceExt as _};
use tokio::io::{DuplexStream, duplex};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::Inbox;
use super::pipes::Pipes;
use crate::protocol::LEGACY;

const PIPE_BYTES: usize = 64 << 10;
/// How long a server has to stop after its input is closed.
const GRACE: Duration = Duration::from_millis(400);

/// A server's input and output.
type Streams = (DuplexStream, DuplexStream);

/// A server that can be connected to any number of times. It keeps its state from one connection to the next.
#[derive(Clone)]
pub(super) struct Handler {
    pub(super) name: String,
    /// rmcp stops a server that has refused `initialize`, so such a server must not be sent that.
    pub(super) is_modern_only: bool,
    serve: Arc<dyn Fn(Streams) -> BoxFuture<'static, ()> + Send + Sync>,
}

impl Handler {
    pub(super) fn new(server: impl ServerHandler) -> Self {
        let name = ServerHandler::get_info(&server).server_info.name;
        let versions = ServerHandler::supported_protocol_versions(&server);
        let is_modern_only = !versions.iter().any(|version| LEGACY.contains(&version.as_str()));
        let server = Arc::new(server);
        Self {
            name,
            is_modern_only,
            serve: Arc::new(move |streams| serve(CatchPanic(server.clone()), streams).boxed()),
        }
    }

    pub(super) fn spawn(&self, inbox: Arc<Inbox>) -> Pipes {
        let (input, server_input) = duplex(PIPE_BYTES);
        let (output, server_output) = duplex(PIPE_BYTES);
        let serving = AbortOnDropHandle::new(tokio::spawn((self.serve)((server_input, server_output))));
        Pipes::open(input, output, inbox.clone(), |reading, writing| async move {
            // When this `select!` ends it drops the writer, which closes the server's input.
            tokio::select! {
                biased;
                () = reading => {}
                () = writing => {}
                () = inbox.ended.cancelled() => {}
            }
            inbox.end("the server stopped");
            timeout(GRACE, serving).await.ok();
        })
    }
}

async fn serve(server: impl Service<RoleServer>, streams: Streams) {
    match server.serve(streams).await {
        Ok(running) => drop(running.waiting().await),
        Err(error) => tracing::warn!(target: "belay", %error, "an MCP server in this process did not start"),
    }
}

/// Answers a request whose handler panics with an internal error, after which a tool may have acted. rmcp would send no
/// answer, and the call would wait for its deadline.
struct CatchPanic<S>(Arc<S>);

impl<S: Service<RoleServer>> Service<RoleServer> for CatchPanic<S> {
    async fn handle_request(
        &self,
        request: ClientRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<ServerResult, ErrorData> {
        let handled = AssertUnwindSafe(self.0.handle_request(request, context)).catch_unwind().await;
        handled.unwrap_or_else(|_| Err(ErrorData::internal_error("its handler panicked", None)))
    }

    async fn handle_notification(
        &self,
        notification: ClientNotification,
        context: NotificationContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.0.handle_notification(notification, context).await
    }

    fn get_info(&self) -> ServerConfig {
        self.0.get_info()
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        self.0.supported_protocol_versions()
    }
}
