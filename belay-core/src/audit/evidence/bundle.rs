//! Verifies a bundle in one pass, whatever the order of its members.
//!
//! The events are checked as they come, and the summary is compared with them at the end.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::DeserializeOwned;

use super::scan::{Members, Scanner, brief, join, unreadable};
use super::statement::StatementBuilder;
use super::{BundleFault, BundleStatement, BundleVerification, EVENT_BYTES_MAX, PublicKey, key};
use crate::audit::verify::{Check, Coherence};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::json;
use crate::contract::PinnedContracts;
use crate::ledger::{self, BlobRef, Envelope};
use crate::model::store::Head;

/// The members that a bundle may have.
const MEMBERS: [&str; 12] = [
    "chain_head_hash",
    "event_count",
    "events",
    "initiated_by",
    "on_behalf_of",
    "policy_hash",
    "public_key",
    "schema_version",
    "session_id",
    "set_hash",
    "signature",
    "signed_at",
];

/// The only blob that is kept in memory is that of the contracts.
const CONTRACTS_BYTES_MAX: u64 = 64 << 20;

/// Verifies a signed bundle, holding one event at a time.
///
/// `trusted` is the signer's key, from somewhere other than the bundle. `blobs` opens the blob with
/// a digest, or returns `None` if it is not at hand.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let key = std::fs::read_to_string("key.pub")?.parse()?;
/// let bundle = std::fs::File::open("session.json")?;
/// let blob = |digest| std::fs::File::open(format!("session.json.blobs/{digest}")).map(Some);
/// let evidence = belay_core::verify_bundle(bundle, Some(key), blob)?;
/// assert!(evidence.is_authentic(), "{evidence}");
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// If the input cannot be read or is no bundle: it is not JSON, is cut off, repeats a key, has other
/// members than a bundle's, or has an event over 16 MiB or 384 levels deep. A bundle that does not
/// verify is no error, but part of the answer.
pub fn verify_bundle<B: Read>(
    bundle: impl Read,
    trusted: Option<PublicKey>,
    mut blobs: impl FnMut(Digest) -> io::Result<Option<B>>,
) -> Result<BundleVerification, Error> {
    let mut walk = BundleWalk::default();
    let members = read(BufReader::with_capacity(64 << 10, bundle), |event| walk.event(event, &mut blobs))?;
    check_version(&members)?;
    if !members.contains_key("events") {
        return Err(missing_member("events"));
    }
    let text = |name| member::<String>(&members, name, "text");
    let optional = |name| member::<Option<String>>(&members, name, "text or null");
    let statement = BundleStatement {
        chain_head_hash: text("chain_head_hash")?,
        event_count: member(&members, "event_count", "a whole number")?,
        initiated_by: optional("initiated_by")?,
        on_behalf_of: optional("on_behalf_of")?,
        policy_hash: optional("policy_hash")?,
        session_id: text("session_id")?,
        set_hash: optional("set_hash")?,
        signed_at: text("signed_at")?,
    };
    let signature = key::check(&json::to_vec(&statement), &text("public_key")?, &text("signature")?, trusted);

    let BundleWalk { head, builder, mut failures, blobs_checked, blobs_missing, blobs_withheld, .. } = walk;
    let whole_bundle_checks = [
        (Check::Chain, (head.count == 0).then(|| "the bundle has no events".into())),
        (Check::Signature, signature.err()),
        (Check::SummaryMismatch, statement.mismatch(&builder.finish(head, statement.signed_at.clone()))),
    ];
    for (stage, detail) in whole_bundle_checks {
        if let Some(detail) = detail {
            failures.push(BundleFault { stage, event: None, step: None, detail });
        }
    }
    let first = |stage: &Check| failures.iter().find(|failure| failure.stage == *stage);
    let failure = BundleVerification::STAGES.iter().find_map(first).cloned();
    Ok(BundleVerification { statement, trusted_key: trusted, failure, blobs_checked, blobs_missing, blobs_withheld })
}

/// Hands each event to `event`, and returns the members with `events` left empty.
fn read(input: impl BufRead, mut event: impl FnMut(Members) -> Result<(), Error>) -> Result<Members, Error> {
    let mut scanner = Scanner::open(input, "an event or a member", EVENT_BYTES_MAX)?;
    let mut members = Members::new();
    scanner.object(|scanner, name| {
        let mut value = Vec::new();
        if members.contains_key(&name) {
            return Err(scanner.repeated(&name));
        } else if !MEMBERS.contains(&name.as_str()) {
            let name = brief(&name);
            return Err(scanner.refuse(format_args!(
                "a bundle has no member {name:?}, and no signature covers one; check that it is the right file"
            )));
        } else if name == "events" {
            scanner.array(|scanner| {
                scanner.reset_byte_count();
                let members = scanner.members(0)?;
                // The comma that follows is no part of the event.
                scanner.reset_byte_count();
                event(members)
            })?;
        } else {
            scanner.value(&mut value, 0)?;
        }
        scanner.reset_byte_count();
        // The version is checked at once. A later format may have other members, and the error for those would wrongly
        // say that the file is no bundle.
        let is_version = name == "schema_version";
        members.insert(name, value);
        if is_version { check_version(&members) } else { Ok(()) }
    })?;
    scanner.end()?;
    Ok(members)
}

fn check_version(members: &Members) -> Result<(), Error> {
    let version: String = member(members, "schema_version", "text")?;
    if version == "1" {
        return Ok(());
    }
    let message = format!("its `schema_version` is {:?}, and this Belay reads \"1\"; use a newer one", brief(&version));
    Err(Error::new(Code::InvalidRequest, message))
}

fn member<T: DeserializeOwned>(members: &Members, name: &str, kind: &str) -> Result<T, Error> {
    serde_json::from_slice(members.get(name).ok_or_else(|| missing_member(name))?)
        .map_err(|_| Error::new(Code::InvalidRequest, format!("its `{name}` must be {kind}; get a fresh copy")))
}

fn missing_member(name: &str) -> Error {
    Error::new(Code::InvalidRequest, format!("it has no `{name}`, so it is no bundle; check that it is the right file"))
}

/// Returns the bytes that are hashed for an event, and the JSON of the `hash` that the event claims to have.
pub(super) fn split(mut event: Members) -> (Vec<u8>, Option<Vec<u8>>) {
    let hash = event.remove("hash");
    let mut bytes = Vec::with_capacity(1024);
    join(&event, &mut bytes);
    (bytes, hash)
}

/// What the verifier knows after the events that it has read so far.
#[derive(Default)]
struct BundleWalk {
    /// The end of the part of the chain that is intact.
    head: Head,
    builder: StatementBuilder,
    coherence: Coherence,
    /// The session's contracts, once their blob has been read.
    pinned: PinnedContracts,
    /// The first failure of each stage.
    failures: Vec<BundleFault>,
    blobs_seen: BTreeSet<Digest>,
    blobs_checked: u64,
    blobs_missing: u64,
    blobs_withheld: u64,
}

impl BundleWalk {
    fn event<B: Read>(
        &mut self,
        event: Members,
        blobs: &mut impl FnMut(Digest) -> io::Result<Option<B>>,
    ) -> Result<(), Error> {
        if self.has_failed(Check::Chain) {
            return Ok(());
        }
        let (mut bytes, hash) = split(event);
        let head = ledger::extend(self.head, &bytes);
        // Another writer's data may have the key that serde_json reserves and refuses. The key can safely be renamed,
        // because the event is hashed by now and no check reads that key.
        if json::has_private_key(&bytes) {
            bytes = String::from_utf8_lossy(&bytes).replace("::private::RawValue\":", "\":").into();
        }
        let (step, broken) = match Envelope::parse(&bytes) {
            Err(why) => (None, why),
            Ok(event) if !event.follows(self.head) => {
                (event.step_seq, "it does not follow what is before it: events were inserted, removed or moved".into())
            }
            Ok(event) if hash != Some(json::to_vec(&head.hash)) => {
                (event.step_seq, "it does not have the hash that it gives: it was edited".into())
            }
            Ok(event) if !self.builder.add(head.count, &event) => {
                (event.step_seq, "it belongs to another session".into())
            }
            Ok(event) => {
                for blob in event.blobs() {
                    let checked = self.blob(&event, blob, blobs);
                    checked.map_err(|error| unreadable(format_args!("blob {}", blob.digest), &error))?;
                }
                if let Err(detail) = self.coherence.follow(&event, &mut self.pinned) {
                    self.record_failure(Check::Coherence, event.step_seq, detail);
                }
                self.head = head;
                return Ok(());
            }
        };
        self.record_failure(Check::Chain, step, broken);
        Ok(())
    }

    fn blob<B: Read>(
        &mut self,
        event: &Envelope<'_>,
        blob: BlobRef,
        blobs: &mut impl FnMut(Digest) -> io::Result<Option<B>>,
    ) -> io::Result<()> {
        if !self.blobs_seen.insert(blob.digest) {
            return Ok(());
        }
        let Some(found) = blobs(blob.digest)? else {
            if blob.sealed {
                self.blobs_withheld += 1;
            } else {
                self.blobs_missing += 1;
            }
            return Ok(());
        };
        self.blobs_checked += 1;
        let is_contracts = event.name == "contract_set_pinned" && blob.size <= CONTRACTS_BYTES_MAX;
        // Reading one byte more than the recorded size is enough to refuse a file that is too long.
        let mut found = found.take(blob.size.saturating_add(1));
        let mut kept = Vec::new();
        if is_contracts {
            found.read_to_end(&mut kept)?;
        }
        let mut hasher = blake3::Hasher::new();
        io::copy(&mut kept.as_slice().chain(found), &mut hasher)?;
        if hasher.finalize() != *blob.digest.as_bytes() {
            self.record_failure(Check::Blobs, event.step_seq, format!("blob {} was changed", blob.digest));
        } else if is_contracts {
            let upgraded = event.upgrades_to();
            match PinnedContracts::new(&kept, upgraded.as_deref().or(event.set_hash).unwrap_or_default()) {
                Ok(pinned) => self.pinned = pinned,
                Err(error) => self.record_failure(Check::Blobs, event.step_seq, error.to_string()),
            }
        }
        Ok(())
    }

    fn has_failed(&self, stage: Check) -> bool {
        self.failures.iter().any(|failure| failure.stage == stage)
    }

    /// Records a failure of the event that follows `head`, unless this stage has failed already.
    fn record_failure(&mut self, stage: Check, step: Option<u64>, detail: String) {
        if !self.has_failed(stage) {
            self.failures.push(BundleFault { stage, event: Some(self.head.count + 1), step, detail });
        }
    }
}
