//! Accepts connections, within limits that `axum::serve` does not have, and ends them gracefully.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const CONNECTIONS_MAX: usize = 4_096;
const HEAD_BYTES_MAX: usize = 64 << 10;
/// How long a request's headers may take. This also closes a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(30);

/// `drain` is awaited once the last connection has ended.
pub(super) async fn serve(
    router: Router,
    mut listener: TcpListener,
    stop: impl Future<Output = ()>,
    drain: impl Future<Output = ()>,
) {
    let mut stop = pin!(stop);
    let limiter = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    let open = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(HEAD_BYTES_MAX);
    loop {
        let (stream, _) = tokio::select! {
            () = &mut stop => break,
            // Unlike tokio's, axum's `accept` waits and retries after an error, such as running out of file
            // descriptors.
            accepted = Listener::accept(&mut listener) => accepted,
        };
        let Ok(permit) = limiter.clone().try_acquire_owned() else { continue };
        let _ = stream.set_nodelay(true);
        let connection =
            open.watch(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())));
        tokio::spawn(async move {
            let _ = connection.await;
            drop(permit);
        });
    }
    drop(listener);
    let ended = async {
        open.shutdown().await;
        drain.await;
    };
    if tokio::time::timeout(GRACE, ended).await.is_err() {
        tracing::warn!(target: "belay", "stopping with requests in flight; `belay sessions` shows any call left in doubt");
    }
}
