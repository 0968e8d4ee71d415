//! A pair of byte streams to a server, with one message a line.

use std::sync::Arc;

use belay::exact::Json;
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt as _};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::delivery::{LinkError, SendState};
use super::inbox::{Inbox, MESSAGE_BYTES_MAX};
use super::start_up::StartUp;
use crate::lines::{Line, Lines, encode};

const QUEUED_LINES_MAX: usize = 1024;

/// The sending half of the connection.
pub(super) struct Pipes {
    queue: mpsc::Sender<Queued>,
    gone: CancellationToken,
    start_up: Arc<StartUp>,
}

type Queued = (Vec<u8>, SendState);

impl Pipes {
    /// Starts a task that runs `supervise`, which is given the reading of the server's output and the writing of its
    /// input. The server counts as gone once that task ends.
    pub(super) fn open<F: Future<Output = ()> + Send + 'static>(
        input: impl AsyncWrite + Send + Unpin + 'static,
        output: impl AsyncRead + Send + Unpin + 'static,
        inbox: Arc<Inbox>,
        supervise: impl FnOnce(BoxFuture<'static, ()>, BoxFuture<'static, ()>) -> F,
    ) -> Self {
        let (queue, queued) = mpsc::channel(QUEUED_LINES_MAX);
        let supervising = supervise(read(output, inbox, queue.clone()).boxed(), write(input, queued).boxed());
        let gone = CancellationToken::new();
        let done = gone.clone().drop_guard();
        tokio::spawn(async move {
            supervising.await;
            drop(done);
        });
        Self { queue, gone, start_up: Arc::default() }
    }

    /// Has `start_up` told how far the server has come.
    pub(super) fn reporting_to(self, start_up: Arc<StartUp>) -> Self {
        Self { start_up, ..self }
    }

    /// Records that the handshake is over, and has not failed.
    pub(super) fn note_handshake(&self) {
        self.start_up.note_handshake();
    }

    /// Queues a request, and then never returns: its answer, or the end of the connection, comes through the inbox.
    pub(super) async fn send_request(&self, message: Json, send_state: SendState) -> LinkError {
        self.start_up.note_request(message["method"].as_str().unwrap_or_default());
        let line = encode(&message);
        drop(message);
        self.queue.send((line, send_state)).await.ok();
        std::future::pending().await
    }

    /// Queues a message that gets no answer, unless the server has stopped reading.
    pub(super) fn send_one_way(&self, message: &Json) {
        self.queue.try_send((encode(message), SendState::default())).ok();
    }

    pub(super) async fn gone(&self) {
        self.gone.cancelled().await;
    }
}

async fn read(output: impl AsyncRead + Unpin, inbox: Arc<Inbox>, replies: mpsc::Sender<Queued>) {
    let mut lines = Lines::new(output, MESSAGE_BYTES_MAX);
    while let Ok(Some(line)) = lines.next().await {
        match line {
            Line::Whole(line) => {
                if let Some(reply) = inbox.receive(&line, None) {
                    replies.try_send((encode(&reply), SendState::default())).ok();
                }
            }
            Line::TooLong => inbox.fail_all(|| LinkError::too_large(MESSAGE_BYTES_MAX)),
        }
        // Lines that are buffered already would otherwise let a flood starve the other tasks.
        tokio::task::coop::consume_budget().await;
    }
}

/// Writes the queued lines. All writes go through this task, so a cancelled request never leaves half a line.
async fn write(mut input: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<Queued>) {
    while let Some((line, send_state)) = queued.recv().await {
        if !send_state.try_mark_sent() {
            continue;
        }
        // The first write is separate, since its failure proves that no byte was sent.
        let Ok(written) = input.write(&line).await else {
            send_state.mark_not_sent();
            return;
        };
        if input.write_all(&line[written..]).await.is_err() || input.flush().await.is_err() {
            return;
        }
    }
}
