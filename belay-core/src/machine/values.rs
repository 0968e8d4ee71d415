//! Reads users' data back: as the ledger shows it, or as it really was.

use std::task::{Poll, ready};

use super::{Cx, PollResult, keys};
use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::ledger::Stored;
use crate::session::rules::Rules;
use crate::session::secret::{SealingKey, marks};

/// A person who looks at the ledger.
#[derive(Debug)]
pub(super) struct Viewer {
    pub(super) key: Option<SealingKey>,
    pub(super) reveals_secrets: bool,
}

impl Cx<'_> {
    /// Waits until the blobs of all these values are at hand. Each fetch re-runs the job, so one that reads several
    /// values fetches them all before it parses any.
    pub(crate) fn fetch<'s>(&self, values: impl IntoIterator<Item = &'s Stored>) -> PollResult<()> {
        for blob in values.into_iter().filter_map(|stored| stored.blob.as_ref()) {
            ready!(self.blob(blob))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Returns a value's view, in which marks stand for secrets and for the contents of files.
    pub(crate) fn view(&self, stored: &Stored) -> PollResult<Json> {
        let bytes = match (&stored.inline, &stored.blob) {
            (Some(raw), _) => raw.bytes(),
            (None, Some(blob)) if blob.sealed => Stored::split(ready!(self.blob(blob))?).0,
            (None, Some(blob)) => ready!(self.blob(blob))?,
            (None, None) => b"null",
        };
        Poll::Ready(parse(bytes))
    }

    /// Returns a value as it may be shown to the machine's viewer.
    pub(crate) fn load(&self, stored: &Stored) -> PollResult<Json> {
        let Some(viewer) = self.memo.viewer.as_ref().filter(|_| stored.is_sealed()) else { return self.view(stored) };
        if viewer.reveals_secrets {
            return self.open(stored, viewer.key.as_ref());
        }
        let view = ready!(self.view(stored))?;
        if !marks::has_contents(&view) {
            return Poll::Ready(Ok(view));
        }
        Poll::Ready(match ready!(self.open(stored, viewer.key.as_ref())) {
            Ok(real) => Ok(marks::with_contents(view, &real)),
            Err(error) if error.code() == Code::SealingKeyInvalid => Ok(view),
            Err(error) => Err(error),
        })
    }

    /// Returns a value as it really was, for a tool, a comparison or the caller.
    pub(crate) fn reveal(&self, stored: &Stored, rules: &Rules) -> PollResult<Json> {
        self.open(stored, rules.sealing_key.as_ref())
    }

    fn open(&self, stored: &Stored, key: Option<&SealingKey>) -> PollResult<Json> {
        let Some(blob) = stored.blob.filter(|blob| blob.sealed) else { return self.view(stored) };
        let (_, sealed) = Stored::split(ready!(self.blob(&blob))?);
        let open = |key: &SealingKey| if blob.chunks.is_some() { key.open_frames(sealed) } else { key.open(sealed) };
        Poll::Ready(parse(&ready!(keys::open(self, key, open))?))
    }
}

fn parse(bytes: &[u8]) -> Result<Json, Error> {
    Json::parse(bytes).map_err(|error| Error::integrity(format_args!("a stored value is not JSON ({error})")))
}
