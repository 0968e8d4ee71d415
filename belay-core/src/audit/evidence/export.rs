//! Writes a stored session as a bundle, part by part, verifying it on the way.
//!
//! The events come first and the signature last, so a bundle that was not finished has none.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::ControlFlow;

use serde::Serialize;

use super::scan::Scanner;
use super::statement::StatementBuilder;
use super::{BundleStatement, EVENT_BYTES_MAX, PublicKey, SigningKey, bundle};
use crate::audit::verify::{Audit, Check, Fault, Findings};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::json;
use crate::base::limits::Limits;
use crate::ledger::Envelope;
use crate::machine::{Cx, Input, Job, Machine, Suspend};
use crate::model::store::{Blob, Page};

/// A part ends with the event that takes it past this.
const PART_BYTES: usize = 1 << 20;

/// An export that has parts left. [`Machine::export`] makes the next.
pub struct Export(Box<ExportProgress>);

struct ExportProgress {
    key: SigningKey,
    audit: Audit,
    findings: Findings,
    builder: StatementBuilder,
    blobs_seen: BTreeSet<Digest>,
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
        let (findings, builder, blobs_seen) = Default::default();
        Self(Box::new(ExportProgress { key, audit: Audit::new(session, None), findings, builder, blobs_seen }))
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

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<BundlePart, Suspend> {
        let mut progress =
            self.progress.take().ok_or_else(|| Error::new(Code::InvalidRequest, "the part is made already"))?;
        let (events, next) = match self.fill(cx, &mut progress) {
            Ok(true) => (progress.audit.head.count, ControlFlow::Break(self.sign(cx, *progress))),
            Ok(false) => (progress.audit.head.count, ControlFlow::Continue(Export(progress))),
            Err(halt) => {
                self.progress = Some(progress);
                return Err(halt);
            }
        };
        Ok(BundlePart { text: std::mem::take(&mut self.text), blobs: std::mem::take(&mut self.blobs), events, next })
    }
}

impl Exporting {
    /// Adds events until the part is full, and returns whether the session ended first.
    fn fill(&mut self, cx: &mut Cx<'_>, progress: &mut ExportProgress) -> Result<bool, Suspend> {
        let ExportProgress { audit, findings, builder, blobs_seen, .. } = progress;
        match cx.input() {
            Some(Input::Page(page)) if audit.head.count == 0 && page == Page::default() => {
                let message =
                    format!("there is no session {} in this store; check the id and the store", audit.session);
                return Err(Error::new(Code::SessionNotFound, message).into());
            }
            Some(Input::Page(page)) => audit.feed(page),
            _ => {}
        }
        while self.text.len() + self.blobs.iter().map(|blob| blob.bytes().len()).sum::<usize>() < PART_BYTES {
            let event = audit.next(cx, findings)?;
            if let Some(fault) = findings.found.faults.first() {
                return Err(unsound(fault).into());
            }
            let Some(event) = event else { return Ok(true) };
            let unfit = |why: String| unsound(&audit.fault(Check::Chain, audit.head.count, None, why));
            let envelope = Envelope::parse(&event).map_err(unfit)?;
            builder.add(audit.head.count, &envelope);
            for blob in envelope.blobs().iter().filter(|blob| blobs_seen.insert(blob.digest)) {
                self.blobs.push(Blob::new(cx.blob(blob)?.to_vec()));
            }
            cx.forget_blobs();

            let line = [b"{\"hash\":\"", audit.head.hash.hex().as_slice(), b"\",", event.get(1..).unwrap_or_default()]
                .concat();
            // The store's hash is of the stored bytes, and a reader's is of their canonical form.
            let read = Scanner::open(line.as_slice(), "it", EVENT_BYTES_MAX).and_then(|mut scanner| scanner.members(0));
            match read.map(bundle::split) {
                Ok((canonical, _)) if canonical == event => {}
                Err(error) if error.code() == Code::LimitExceeded => {
                    let message = format!(
                        "event {} does not fit a bundle ({error}); sign a checkpoint instead",
                        audit.head.count
                    );
                    return Err(Error::new(Code::LimitExceeded, message).into());
                }
                _ => return Err(unfit("it is not canonical JSON, so Belay did not write it".into()).into()),
            }
            let before = if audit.head.count == 1 { "{\"schema_version\":\"1\",\"events\":[\n" } else { ",\n" };
            self.text.extend_from_slice(before.as_bytes());
            self.text.extend_from_slice(&line);
        }
        Ok(false)
    }

    fn sign(&mut self, cx: &Cx<'_>, ExportProgress { key, audit, builder, .. }: ExportProgress) -> BundleStatement {
        #[derive(Serialize)]
        struct Tail<'a> {
            #[serde(flatten)]
            statement: &'a BundleStatement,
            public_key: PublicKey,
            signature: String,
        }
        let statement = builder.finish(audit.head, cx.now.to_string());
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
