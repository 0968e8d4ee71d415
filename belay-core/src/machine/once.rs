//! The commonest job: decide, commit the decision, and answer. After a conflict it decides again.

use std::task::{Poll, ready};

use super::awaited::Carrying;
use super::context::Cx;
use super::draft::Draft;
use super::handle::CommitStatus;
use super::job::{Job, PollResult};

/// An output, and the commit that makes it true.
pub(crate) struct CommitOnce<T>(Option<Carrying<CommitStatus, T>>);

impl<T> CommitOnce<T> {
    /// Runs `decide` until its draft has landed, and returns the output that came with that draft. An empty draft
    /// needs no commit.
    pub(crate) fn run(
        &mut self,
        cx: &mut Cx<'_>,
        mut decide: impl FnMut(&mut Cx<'_>) -> PollResult<(T, Draft)>,
    ) -> PollResult<T> {
        loop {
            if let Some(commit) = &mut self.0 {
                let (status, output) = ready!(commit.reply(cx));
                self.0 = None;
                if status == CommitStatus::Landed {
                    return Poll::Ready(Ok(output));
                }
            }
            let (output, draft) = ready!(decide(cx))?;
            if !draft.has_events() && draft.records.is_empty() {
                return Poll::Ready(Ok(output));
            }
            self.0 = Some(cx.commit(draft).carrying(output));
        }
    }
}

impl<T> Default for CommitOnce<T> {
    fn default() -> Self {
        Self(None)
    }
}

/// Makes a job of a closure that [`CommitOnce::run`] takes.
pub(crate) fn once<T: Send>(
    mut decide: impl FnMut(&mut Cx<'_>) -> PollResult<(T, Draft)> + Send,
) -> impl Job<Output = T> {
    let mut commit = CommitOnce::default();
    from_fn(move |cx| commit.run(cx, &mut decide))
}

/// Makes a cancel-safe job of a closure.
pub(crate) fn from_fn<T>(run: impl FnMut(&mut Cx<'_>) -> PollResult<T> + Send) -> impl Job<Output = T> {
    FromFn(run)
}

struct FromFn<F>(F);

impl<T, F: FnMut(&mut Cx<'_>) -> PollResult<T> + Send> Job for FromFn<F> {
    type Output = T;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<T> {
        (self.0)(cx)
    }
}
