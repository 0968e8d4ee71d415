//! Writes a stored session as a bundle, part by part, verifying it on the way.
//!
//! The events come first and the signature last, so a bundle that was not finished has none.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::ControlFlow;
use std::task::{Poll, ready};

use serde::Serialize;

use super::scan::Scanner;
use super::statement::StatementBuilder;
use super::{BundleStatement, EVENT_BYTES_MAX, PublicKey, SigningKey, bundle};
use crate::audit::verify::{Audit, AuditItem, Check, Fault, Findings};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::json;
use crate::base::limits::Limits;
use crate::ledger::{Entry, Envelope, Event, EventView, chunks, extend};
use crate::machine::{Cx, Job, Machine, PollResult};
use crate::model::store::{Blob, Head};

/// A part ends with the commit that takes it past this.
const PART_BYTES: usize = 1 << 20;

/// An export that has parts left. [`Machine::export`] makes the next.
pub struct Export(Box<ExportProgress>);

struct ExportProgress {
    key: SigningKey,
    audit: Audit,
    view: EventView,
    findings: Findings,
    builder: StatementBuilder,
    blobs_seen: BTreeSet<Digest>,
    has_sealed_values: bool,
    /// The blobs of streamed files that are still to be written.
    streamed: Vec<Streamed>,
}

#[derive(Clone, Copy)]
enum Streamed {
    List(Digest),
    Chunk(Digest),
}

/// A piece of a bundle.
#[derive(Debug)]
#[non_exhaustive]
pub struct BundlePart {
    /// The next bytes of the bundle.
    pub text: Vec<u8>,
    /// Blobs to keep beside the bundle. None comes twice.
    pub blobs: Vec<Blob>,
    /// How many events the bundle has so far.
    pub events: u64,
    /// The rest of the export, or after the last part what was signed.
    pub next: ControlFlow<BundleStatement, Export>,
}

impl Export {
    /// Begins to export a session.
    pub fn new(session: SessionId, key: SigningKey) -> Self {
        Self(Box::new(ExportProgress {
            key,
            view: EventView::new(session.clone()),
            audit: Audit::new(session, None),
            findings: Findings::default(),
            builder: StatementBuilder::default(),
            blobs_seen: BTreeSet::new(),
            has_sealed_values: false,
            streamed: Vec::new(),
        }))
    }

    /// Has the blobs of sealed values written too. Whoever has the sealing key can then read them.
    #[must_use]
    pub fn with_sealed_values(mut self) -> Self {
        self.0.has_sealed_values = true;
        self
    }
}

impl Machine<BundlePart> {
    /// Makes an export's next part. Any journal will do. It fails with `ledger_integrity_error` at the
    /// session's first fault; the parts so far are then to be thrown away.
    pub fn export(export: Export, limits: &Limits) -> Self {
        Self::new(Exporting { progress: Some(export.0), text: Vec::new(), blobs: Vec::new() }, limits)
    }
}

struct Exporting {
    progress: Option<Box<ExportProgress>>,
    text: Vec<u8>,
    blobs: Vec<Blob>,
}

impl Job for Exporting {
    type Output = BundlePart;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<BundlePart> {
        let mut progress = self.progress.take().ok_or_else(|| Error::impossible("the part is made already"))?;
        let Poll::Ready(has_ended) = self.fill(cx, &mut progress)? else {
            self.progress = Some(progress);
            return Poll::Pending;
        };
        let events = progress.view.head().count;
        let next = if has_ended {
            ControlFlow::Break(self.sign(cx, *progress))
        } else {
            ControlFlow::Continue(Export(progress))
        };
        let text = std::mem::take(&mut self.text);
        Poll::Ready(Ok(BundlePart { text, blobs: std::mem::take(&mut self.blobs), events, next }))
    }
}

impl Exporting {
    /// Adds events until the part is full, and returns whether the session ended first.
    fn fill(&mut self, cx: &mut Cx<'_>, progress: &mut ExportProgress) -> PollResult<bool> {
        if cx.confinement().is_some() && progress.view.head().count == 0 {
            let session = &progress.audit.session;
            let identity = ready!(cx.identity_of(session));
            if !cx.may_see(identity.scope.as_deref()) {
                return Poll::Ready(Err(Error::no_session(session)));
            }
        }
        while self.text.len() + self.blobs.iter().map(|blob| blob.bytes().len()).sum::<usize>() < PART_BYTES {
            if let Some(next) = progress.streamed.last().copied() {
                ready!(self.add_streamed(cx, next, progress))?;
                continue;
            }
            let item = ready!(progress.audit.next(cx, &mut progress.findings));
            if let Some(fault) = progress.findings.found.faults.first() {
                return Poll::Ready(Err(unsound(fault)));
            }
            let line = match item {
                AuditItem::Link(line) => line,
                AuditItem::End => return Poll::Ready(Ok(true)),
                AuditItem::NeedsPage => {
                    if ready!(progress.audit.read_page(cx)) {
                        continue;
                    }
                    let message = format!(
                        "there is no session {} in this store; check the id and the store",
                        progress.audit.session
                    );
                    return Poll::Ready(Err(Error::new(Code::SessionNotFound, message)));
                }
            };
            let mut head = progress.view.head();
            for event in progress.view.expand(&line)? {
                head = extend(head, &event);
                self.add_event(cx, &event, head, progress)?;
            }
            cx.forget_blobs();
        }
        Poll::Ready(Ok(false))
    }

    fn add_streamed(&mut self, cx: &mut Cx<'_>, next: Streamed, progress: &mut ExportProgress) -> PollResult<()> {
        let (Streamed::List(digest) | Streamed::Chunk(digest)) = next;
        let bytes = ready!(cx.take_blob(digest))?;
        progress.streamed.pop();
        if let Streamed::List(_) = next {
            let new = chunks::read_list(&bytes).into_iter().filter(|chunk| progress.blobs_seen.insert(*chunk));
            progress.streamed.extend(new.map(Streamed::Chunk));
        }
        self.blobs.push(Blob::new(bytes));
        Poll::Ready(Ok(()))
    }

    /// Adds the event at `head`. The audit has left its blobs in `cx`.
    fn add_event(&mut self, cx: &Cx<'_>, event: &[u8], head: Head, progress: &mut ExportProgress) -> Result<(), Error> {
        let ExportProgress { audit, builder, blobs_seen, has_sealed_values, streamed, .. } = progress;
        let unfit = |why: String| unsound(&audit.fault(Check::Chain, head.count, None, why));
        let envelope = Envelope::parse(event).map_err(unfit)?;
        builder.add(head.count, &envelope);
        for blob in envelope
            .blobs()
            .iter()
            .filter(|blob| (*has_sealed_values || !blob.sealed) && blobs_seen.insert(blob.digest))
        {
            let bytes = cx.fetched_blob(blob).ok_or_else(|| unfit("it refers to a blob in two ways".into()))?;
            self.blobs.push(Blob::new(bytes.to_vec()));
        }

        if *has_sealed_values && let Ok(Some(Entry { event: Event::StateCaptured(captured), .. })) = envelope.entry() {
            let new = captured.contents.iter().filter(|content| blobs_seen.insert(content.chunks));
            streamed.extend(new.map(|content| Streamed::List(content.chunks)));
        }

        let line = [b"{\"hash\":\"", head.hash.hex().as_slice(), b"\",", event.get(1..).unwrap_or_default()].concat();
        // This hash is of the bytes as they are, and a reader's is of their canonical form.
        let read = Scanner::open(line.as_slice(), "it", EVENT_BYTES_MAX).and_then(|mut scanner| scanner.members(0));
        match read.map(bundle::split) {
            Ok((canonical, _)) if canonical == event => {}
            Err(error) if error.code() == Code::LimitExceeded => {
                let message =
                    format!("event {} does not fit a bundle ({error}); sign a checkpoint instead", head.count);
                return Err(Error::new(Code::LimitExceeded, message));
            }
            _ => return Err(unfit("it is not canonical JSON, so Belay did not write it".into())),
        }
        let before = if head.count == 1 { "{\"schema_version\":\"1\",\"events\":[\n" } else { ",\n" };
        self.text.extend_from_slice(before.as_bytes());
        self.text.extend_from_slice(&line);
        Ok(())
    }

    fn sign(&mut self, cx: &Cx<'_>, ExportProgress { key, view, builder, .. }: ExportProgress) -> BundleStatement {
        #[derive(Serialize)]
        struct Tail<'a> {
            #[serde(flatten)]
            statement: &'a BundleStatement,
            public_key: PublicKey,
            signature: String,
        }
        let statement = builder.finish(view.head(), cx.now.to_string());
        let signature = key.sign(&json::to_vec(&statement));
        let tail = json::to_vec(&Tail { statement: &statement, public_key: key.public_key(), signature });
        self.text.extend([b"\n],", tail.get(1..).unwrap_or_default(), b"\n"].concat());
        statement
    }
}

fn unsound(fault: &Fault) -> Error {
    Error::integrity(format_args!("the session does not verify, so it was not signed ({fault})"))
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").field("session", &self.0.audit.session).finish_non_exhaustive()
    }
}
