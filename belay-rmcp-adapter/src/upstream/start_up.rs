//! Holds back what a child writes to standard error while it starts, and shows that only if the start fails.
//!
//! Many servers greet after the handshake too. So start-up lasts until the first request that does any work, or until a
//! second after the handshake.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};

const AFTER_HANDSHAKE: Duration = Duration::from_secs(1);
/// The end is what is kept, since the cause of a failure is usually there.
const HELD_BYTES_MAX: usize = 16 << 10;
const READ_BYTES: usize = 4 << 10;

/// How far a server has come in starting.
#[derive(Default)]
pub(super) struct StartUp {
    handshake_at: OnceLock<Instant>,
    has_work: AtomicBool,
}

/// The last of what a server wrote while it started.
#[derive(Default)]
pub(super) struct Chatter {
    held: Vec<u8>,
    is_cut: bool,
}

impl StartUp {
    pub(super) fn note_handshake(&self) {
        self.handshake_at.get_or_init(Instant::now);
    }

    pub(super) fn note_request(&self, method: &str) {
        let is_set_up = method.ends_with("/list") || matches!(method, "subscriptions/listen" | "logging/setLevel");
        if !is_set_up && self.has_shaken_hands() {
            self.has_work.store(true, Ordering::SeqCst);
        }
    }

    pub(super) fn has_shaken_hands(&self) -> bool {
        self.handshake_at.get().is_some()
    }

    pub(super) fn is_over(&self) -> bool {
        self.has_work.load(Ordering::SeqCst) || self.handshake_at.get().is_some_and(|at| at.elapsed() > AFTER_HANDSHAKE)
    }
}

impl Chatter {
    /// Reads `log` to its end. What comes during start-up is held, and the rest is copied to `out`.
    pub(super) async fn filter(
        &mut self,
        mut log: impl AsyncRead + Unpin,
        mut out: impl AsyncWrite + Unpin,
        start_up: &StartUp,
    ) {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = log.read(&mut buffer).await {
            if start_up.is_over() {
                // Reading goes on after an error, or a full pipe would block the server.
                out.write_all(&buffer[..length]).await.ok();
                out.flush().await.ok();
            } else {
                self.hold(&buffer[..length]);
            }
        }
    }

    pub(super) async fn show(&self, mut out: impl AsyncWrite + Unpin) {
        let mut text = Vec::new();
        if self.is_cut {
            text.extend(format!("(only the last {} KiB of the server's output)\n", HELD_BYTES_MAX >> 10).bytes());
        }
        text.extend(&self.held);
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        out.write_all(&text).await.ok();
        out.flush().await.ok();
    }

    fn hold(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
        let excess = self.held.len().saturating_sub(HELD_BYTES_MAX);
        self.held.drain(..excess);
        self.is_cut |= excess > 0;
    }
}
