//! Catches the signals that ask the process to stop, so that a command can first end its server and clean up.

use crate::result::{Result, invalid};

/// Returns a future that completes on SIGINT, SIGTERM or SIGHUP. The handlers are installed before this returns, and
/// not when the future is first polled, so that no signal can kill the process while its server is running.
#[cfg(unix)]
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let watch = |kind| {
        signal(kind).map_err(|error| invalid(format!("cannot handle signals ({error}); check the limit on open files")))
    };
    let mut interrupt = watch(SignalKind::interrupt())?;
    let mut terminate = watch(SignalKind::terminate())?;
    let mut hangup = watch(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

/// Runs `work`, and drops it on a signal. Its destructors then run, as they would not if the signal killed the process.
pub(crate) async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let stop = stop_signal()?;
    tokio::select! {
        done = work => done,
        () = stop => Err(invalid("it was interrupted; run it again")),
    }
}

/// Runs `work` on through a first signal, and drops it on a second. A call that is cut off leaves its step in doubt, so
/// one stray Ctrl-C must not do that. `name` is what a person calls the work.
pub(crate) async fn despite_one_signal<T>(
    name: &str,
    work: impl Future<Output = Result<T>>,
    warn: impl FnOnce(String),
) -> Result<T> {
    let interrupted = async {
        stop_signal()?.await;
        warn(format!("the {name} goes on to its end; interrupt again to cut it off"));
        stop_signal()?.await;
        Err(invalid(format!("the {name} was cut off; run it again to see where it stands")))
    };
    tokio::select! {
        biased;
        cut_off = interrupted => cut_off,
        done = work => done,
    }
}
