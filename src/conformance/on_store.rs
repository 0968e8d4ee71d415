//! This library as a [`Target`]. It translates, and judges nothing.

use std::collections::HashMap;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use belay_core::store::{Append, Commit, EventView, Head, Listed, Page, Record, StoreError};
use belay_core::{
    Call, Code, ContractSet, Decision, Digest, Error, Export, Machine, Policy, Principal, Rewind, SealingKey,
    SessionId, SigningKey, verify_bundle,
};
use serde_json::{Value, json};

use super::target::{Act, Setup, Target};
use crate::governor::Governor;
use crate::operator::Operator;
use crate::session::Session;
use crate::store::Store;

/// The sealing key and the signing key, which protect only made-up data. They are fixed because a ledger accepts only
/// the sealing key of its first run.
const KEY: [u8; 32] = [7; 32];
const PAGE: usize = 1_000;

/// This library on a [`Store`], as a [`Target`].
///
/// The store must be a scratch one: besides what [checks](super::Requirement::check) leave, its ledger is tied for good
/// to a sealing key that is no secret.
pub struct OnStore {
    store: Arc<dyn Store>,
    process: Mutex<Option<Process>>,
}

struct Process {
    governor: Governor,
    sessions: HashMap<String, Session>,
    dead: Arc<AtomicBool>,
}

impl OnStore {
    /// Does no I/O yet.
    pub fn new(store: impl Store) -> Self {
        Self { store: Arc::new(store), process: Mutex::default() }
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn governor(&self) -> Result<Governor, Error> {
        self.process().as_ref().map(|process| process.governor.clone()).ok_or_else(|| invalid("boot the target first"))
    }

    fn operator(&self, person: &str) -> Result<Operator, Error> {
        Ok(self.governor()?.operator(Principal::new(person)?))
    }

    fn keep(&self, session: Session) -> Value {
        let id = session.id().to_string();
        if let Some(process) = self.process().as_mut() {
            process.sessions.insert(id.clone(), session);
        }
        id.into()
    }

    fn session(&self, id: &str) -> Result<Session, Error> {
        let session = self.process().as_ref().and_then(|process| process.sessions.get(id).cloned());
        session.ok_or_else(|| invalid("this process does not have the session; start or resume it first"))
    }

    async fn events(&self, session: &SessionId) -> Result<(Vec<String>, Head), Error> {
        let mut view = EventView::new(session.clone());
        let mut events = Vec::new();
        let mut lines_read = 0;
        loop {
            let page = self.store.events(session, lines_read, PAGE).await?;
            if page.events.is_empty() {
                if page.head != view.stored_head() {
                    let message = format!("the lines of session {session} do not end at its recorded head");
                    return Err(Error::new(Code::LedgerIntegrityError, message));
                }
                return Ok((events, view.head()));
            }
            lines_read += page.events.len() as u64;
            for line in &page.events {
                events.extend(view.expand(line)?.iter().map(|event| String::from_utf8_lossy(event).into_owned()));
            }
        }
    }

    async fn dump(&self, session: &SessionId) -> Result<String, Error> {
        let mut bytes = Vec::new();
        for event in self.events(session).await?.0 {
            let event: Value = serde_json::from_str(&event).unwrap_or_default();
            if let Some(digest) = event["payload"]["blob"]["digest"].as_str().and_then(Digest::from_hex) {
                bytes.extend(self.store.blob(digest).await?.unwrap_or_default());
            }
        }
        let mut after = None;
        loop {
            let records = self.store.scan("", after.as_deref(), PAGE).await?;
            if records.is_empty() {
                return Ok(String::from_utf8_lossy(&bytes).into_owned());
            }
            for (key, record) in records {
                bytes.extend(key.bytes().chain(record.value));
                after = Some(key);
            }
        }
    }

    async fn import(&self, session: SessionId, events: &[String], head: &str) -> Result<(), Error> {
        let hash = Digest::from_hex(head).ok_or_else(|| invalid("the head is no hash; give 64 hex digits"))?;
        let head = Head { count: events.len() as u64, hash };
        let mut commit = Commit::default();
        commit.append = Some(Append::new(session, Head::default(), head, events.join("\n").into_bytes()));
        Ok(self.store.commit(Arc::new(commit)).await?)
    }

    async fn export(&self, session: SessionId) -> Result<String, Error> {
        let operator = self.operator("auditor")?;
        let mut export = Export::new(session, SigningKey::from_seed(KEY));
        let mut text = Vec::new();
        loop {
            let part = operator.run(None, Machine::export(export, operator.host.rules.limits())).await?;
            text.extend(part.text);
            match part.next {
                ControlFlow::Continue(rest) => export = rest,
                ControlFlow::Break(_) => return Ok(String::from_utf8_lossy(&text).into_owned()),
            }
        }
    }
}

#[async_trait]
impl Target for OnStore {
    async fn boot(&self, Setup { contracts, policy, unsafe_passthrough, world }: Setup) -> Result<(), Error> {
        if let Some(earlier) = self.process().take() {
            earlier.dead.store(true, Ordering::Relaxed);
        }
        let dead = Arc::<AtomicBool>::default();
        let mut builder = Governor::builder()
            .contracts(ContractSet::from_yaml(&contracts)?)
            .policy(Policy::from_yaml(&policy)?)
            .store(ProcessStore { store: self.store.clone(), dead: dead.clone(), only: None })
            .sealing_key(SealingKey::from_bytes(KEY))
            .transport(world.clone())
            .clock(move || world.now());
        for tool in unsafe_passthrough {
            builder = builder.unsafe_passthrough(tool);
        }
        let governor = builder.build()?;
        *self.process() = Some(Process { governor, sessions: HashMap::new(), dead });
        Ok(())
    }

    async fn act(&self, act: Act) -> Result<Value, Error> {
        Ok(match act {
            Act::Start { agent } => self.keep(self.governor()?.start(Principal::new(agent)?).await?),
            Act::Resume { session, agent } => {
                self.keep(self.governor()?.resume(&session.parse()?, Principal::new(agent)?).await?)
            }
            Act::Plan { session, tool, args } => json!(self.session(&session)?.plan(Call::new(tool, args)).await?),
            Act::Call { session, tool, args, plan_id } => {
                let mut call = Call::new(tool, args);
                if let Some(id) = plan_id {
                    call = call.plan(id.parse()?);
                }
                self.session(&session)?.govern(call).await?.to_json()
            }
            Act::Review { approval } => json!(self.operator("auditor")?.approval(&approval.parse()?).await?),
            Act::Decide { approval, by, approve } => {
                let decision = if approve { Decision::approve() } else { Decision::reject() };
                self.operator(&by)?.decide(&approval.parse()?, decision).await?.into()
            }
            Act::Rewind { session, by, skip_and_continue } => {
                let rewind = if skip_and_continue { Rewind::all().skip_and_continue() } else { Rewind::all() };
                let report = self.operator(&by)?.rewind(&session.parse()?, rewind).await?;
                json!({ "fully_rewound": report.is_fully_rewound(), "steps": report.steps })
            }
            Act::Events { session } => {
                let (events, head) = self.events(&session.parse()?).await?;
                json!({ "events": events, "head": head.hash })
            }
            Act::Dump { session } => self.dump(&session.parse()?).await?.into(),
            Act::Import { session, events, head } => self.import(session.parse()?, &events, &head).await?.into(),
            Act::Verify { session } => {
                let store =
                    ProcessStore { store: self.store.clone(), dead: Arc::default(), only: Some(session.parse()?) };
                let found = Governor::builder().store(store).build()?.verify().await?;
                found.faults.iter().map(|fault| json!(fault.check)).collect()
            }
            Act::Export { session } => self.export(session.parse()?).await?.into(),
            Act::VerifyBundle { bundle } => {
                let key = SigningKey::from_seed(KEY).public_key();
                // The act carries the bundle's text alone, without its blobs.
                verify_bundle(bundle.as_bytes(), Some(key), |_| Ok(None::<&[u8]>))?.is_sound().into()
            }
        })
    }
}

impl fmt::Debug for OnStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnStore").finish_non_exhaustive()
    }
}

fn invalid(message: &str) -> Error {
    Error::new(Code::InvalidRequest, message)
}

/// The store as one simulated process sees it.
struct ProcessStore {
    store: Arc<dyn Store>,
    dead: Arc<AtomicBool>,
    /// The one session to list, since verification reports only a ledger's first faults.
    only: Option<SessionId>,
}

#[async_trait]
impl Store for ProcessStore {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        // A dead process's commits go nowhere. Given an error, it would keep trying in the background.
        if self.dead.load(Ordering::Relaxed) { Ok(()) } else { self.store.commit(commit).await }
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.store.events(session, after, limit).await
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.store.record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        self.store.scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.store.blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let mut page = self.store.sessions(after, limit).await?;
        let Some(only) = &self.only else { return Ok(page) };
        while let Some(last) = page.last().map(|listed| listed.id.clone()).filter(|last| last < only) {
            page = self.store.sessions(Some(&last), limit).await?;
        }
        page.retain(|listed| listed.id == *only);
        Ok(page)
    }
}
