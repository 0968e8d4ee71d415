//! The loop: do what a machine asks, and tell it what came of that.
//!
//! A driver decides nothing and repeats nothing. After a conflict, a commit of unknown fate or a failed call, the
//! machine asks for whatever is right. A driver on any runtime has these duties:
//!
//! 1. Report only what is known. No answer in time is `Input::Silence`, and never a failure.
//! 2. Send a dispatched call once, and leave it running when the wait is over, because `Action::Await` may follow.
//! 3. Give all of a session's machines one journal, and unlock it while a tool, a sleep or the turn keeps one waiting.
//! 4. Let one machine of an owner have the turn at a time, until it answers.
//! 5. Run a machine on after its answer until it is finished. That is how a late reply gets into the ledger.
//!
//! A blocked thread cannot be cancelled, so the sixth does not arise here. Where a caller can go away, call
//! `Machine::abandon` when it does, and run the machine on for as long as `Machine::must_finish` says.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use belay_core::store::StoreError;
use belay_core::{Action, Code, Error, Input, Journal, Machine, SessionId, Timestamp};

use super::call::{RunningCall, Tools};
use super::store::Store;

/// The core has no clock of its own.
pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;

    fn sleep(&self, pause: Duration);
}

/// Runs machines for any number of threads. A process needs one.
pub(crate) struct Driver {
    io: Io,
    journals: Mutex<BTreeMap<SessionId, Weak<Mutex<Journal>>>>,
}

#[derive(Clone)]
struct Io {
    store: Arc<dyn Store>,
    tools: Arc<dyn Tools>,
    clock: Arc<dyn Clock>,
}

/// A handle on one session. Keep it with the `Owner` that it started or resumed, since its clones share the turn.
#[derive(Clone)]
pub(crate) struct Session {
    id: SessionId,
    io: Io,
    journal: Arc<Mutex<Journal>>,
    turn: Arc<Mutex<()>>,
}

impl Driver {
    pub(crate) fn new(store: Arc<dyn Store>, tools: Arc<dyn Tools>, clock: Arc<dyn Clock>) -> Self {
        Self { io: Io { store, tools, clock }, journals: Mutex::default() }
    }

    /// Returns a handle for `Machine::start`. Nothing is stored until that has run.
    pub(crate) fn new_session(&self) -> Result<Session, Error> {
        Ok(self.share(Journal::new(seed()?)))
    }

    /// Returns a handle on a session that exists, to resume it or to act on it as an operator.
    pub(crate) fn session(&self, id: &SessionId) -> Result<Session, Error> {
        Ok(self.share(Journal::of(id.clone(), seed()?)))
    }

    /// Runs a machine that belongs to no session, such as a verification. Any journal will do for one of those.
    pub(crate) fn run<T: 'static>(&self, machine: Machine<T>) -> Result<T, Error> {
        self.new_session()?.run(machine)
    }

    /// Makes a handle with the journal that the session already has in this process, or else with `fresh`.
    fn share(&self, fresh: Journal) -> Session {
        let id = fresh.session().clone();
        let mut journals = lock(&self.journals);
        journals.retain(|_, journal| journal.strong_count() > 0);
        let journal = journals.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Mutex::new(fresh)));
        journals.insert(id.clone(), Arc::downgrade(&journal));
        Session { id, io: self.io.clone(), journal, turn: Arc::default() }
    }
}

impl Session {
    pub(crate) fn id(&self) -> &SessionId {
        &self.id
    }

    /// Blocks until the machine answers. Work that is left after that goes on in a thread of its own.
    pub(crate) fn run<T: 'static>(&self, mut machine: Machine<T>) -> Result<T, Error> {
        let mut dispatched = None;
        let answer = self.drive(&mut machine, &mut dispatched);
        if !machine.is_finished() {
            let session = self.clone();
            let rest = move || drop(session.drive(&mut machine, &mut dispatched));
            // If the thread cannot start, or the process ends first, the step is settled later as after a crash.
            drop(thread::Builder::new().spawn(rest));
        }
        answer.unwrap_or_else(|| Err(Error::new(Code::Internal, "the machine had already given its answer")))
    }

    /// Advances the machine until it answers, or returns `None` when it stops.
    fn drive<T>(&self, machine: &mut Machine<T>, dispatched: &mut Option<RunningCall>) -> Option<Result<T, Error>> {
        let Io { store, tools, clock } = &self.io;
        let mut input = Input::Ready;
        // Held from `Action::Turn` until this function returns.
        let mut _turn = None;
        loop {
            let mut journal = lock(&self.journal);
            let action = machine.advance(&mut journal, clock.now(), input);
            // Keeping the lock while the chain is written or read only saves this process conflicts with itself.
            let uses_chain = matches!(action, Action::Commit(_) | Action::Events { .. });
            let _journal = uses_chain.then_some(journal);

            input = match action {
                Action::Answer(answer) => return Some(answer),
                Action::Stop => return None,
                Action::Turn => {
                    _turn = Some(lock(&self.turn));
                    Input::Ready
                }
                Action::Sleep(pause) => {
                    clock.sleep(pause);
                    Input::Ready
                }

                Action::Read(request, wait) => RunningCall::start(tools.clone(), request).wait(wait),
                Action::Dispatch(request, wait) => {
                    dispatched.insert(RunningCall::start(tools.clone(), request)).wait(wait)
                }
                Action::Await(wait) => dispatched.as_ref().map_or(Input::Silence, |call| call.wait(wait)),

                Action::Commit(commit) => report(store.commit(&commit), |()| Input::Ready),
                Action::Events { session, after, limit } => report(store.events(&session, after, limit), Input::Page),
                Action::Record(key) => report(store.record(&key), Input::Record),
                Action::Scan { prefix, after, limit } => {
                    report(store.scan(prefix, after.as_deref(), limit), Input::Records)
                }
                Action::Blob(digest) => report(store.blob(digest), Input::Blob),
                Action::Sessions { after, limit } => report(store.sessions(after.as_ref(), limit), Input::Sessions),
            };
        }
    }
}

/// Passes on the store's answer, and any error of the store just as it is.
fn report<T>(answer: Result<T, StoreError>, to_input: fn(T) -> Input) -> Input {
    answer.map_or_else(Input::StoreError, to_input)
}

/// The core has no randomness of its own. A journal's ids come from its seed, which must be secret and used once.
fn seed() -> Result<[u8; 32], Error> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)
        .map_err(|error| Error::new(Code::Internal, format!("the system gave no random bytes: {error}")))?;
    Ok(seed)
}

/// A panic under a lock leaves a journal behind the store at worst, and the next conflict makes it catch up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
