//! Two ways to keep a [`Handle`] from one run of a job to the next.

use std::task::{Poll, ready};

use super::context::Cx;
use super::handle::{Handle, Redeemable};

/// One request that re-run code makes: it is sent on the first run, and redeemed on a later one.
#[derive(Debug)]
pub(crate) struct Awaited<R>(Option<Handle<R>>);

impl<R: Redeemable> Awaited<R> {
    /// Makes the request unless it is out already, and returns its reply. After that it is ready for another.
    pub(crate) fn poll<'a>(&mut self, cx: &mut Cx<'a>, request: impl FnOnce(&mut Cx<'a>) -> Handle<R>) -> Poll<R> {
        let handle = *self.0.get_or_insert_with(|| request(cx));
        let reply = ready!(cx.reply(handle));
        self.0 = None;
        Poll::Ready(reply)
    }
}

impl<R> Default for Awaited<R> {
    fn default() -> Self {
        Self(None)
    }
}

/// A handle, and a value that the job needs again when the reply comes.
#[derive(Debug)]
pub(crate) struct Carrying<R, T> {
    handle: Handle<R>,
    value: Option<T>,
}

impl<R: Redeemable> Handle<R> {
    pub(crate) fn carrying<T>(self, value: T) -> Carrying<R, T> {
        Carrying { handle: self, value: Some(value) }
    }
}

impl<R: Redeemable, T> Carrying<R, T> {
    /// Takes the reply and the value, once the reply has come.
    pub(crate) fn reply(&mut self, cx: &mut Cx<'_>) -> Poll<(R, T)> {
        let reply = ready!(cx.reply(self.handle));
        self.value.take().map_or(Poll::Pending, |value| Poll::Ready((reply, value)))
    }
}
