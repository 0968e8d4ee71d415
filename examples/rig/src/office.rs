//! What the agent acts on: an account and an inbox. They stand for other systems, and so outlive the host.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use belay::CallError;
use belay::tools::{Context, Contract, Mutation, Toolbox, Undo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Office(Arc<Mutex<Books>>);

pub struct Books {
    pub balance: i64,
    /// Every transfer that was ever made, recalled or not.
    pub transfers: Vec<(String, i64)>,
    pub inbox: BTreeSet<u64>,
}

impl Office {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Books { balance: 2_000, transfers: Vec::new(), inbox: (1..=8).collect() })))
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().expect("no tool panics")
    }

    /// None of them knows a repeat from a new call. The two that undo come along, and the model is not offered those.
    pub fn tools(&self) -> Toolbox<Self> {
        Toolbox::new(self.clone()).mutation::<Pay>().mutation::<Archive>()
    }
}

/// Pays someone from the office's account.
#[derive(Deserialize, JsonSchema, Serialize)]
struct Pay {
    to: String,
    #[schemars(range(min = 1))]
    euros: i64,
}

#[derive(Deserialize, Serialize)]
struct Paid {
    transfer: usize,
}

impl Mutation<Office> for Pay {
    type Output = Paid;
    type Capture = ();
    type Undo = Recall;

    fn contract() -> Contract<Self, Office> {
        Contract::new().spends("account", |pay: &Self| pay.euros, "EUR")
    }

    fn capture(&self) {}

    async fn run(self, cx: &Context<Office>) -> Result<Paid, CallError> {
        let mut books = cx.app().books();
        books.balance -= self.euros;
        books.transfers.push((self.to, self.euros));
        Ok(Paid { transfer: books.transfers.len() - 1 })
    }

    fn undo(&self, (): &(), paid: &Paid) -> Option<Recall> {
        Some(Recall { transfer: paid.transfer })
    }
}

#[derive(Deserialize, JsonSchema, Serialize)]
struct Recall {
    transfer: usize,
}

impl Undo<Office> for Recall {
    async fn apply(self, cx: &Context<Office>) -> Result<(), CallError> {
        let mut books = cx.app().books();
        let &(_, euros) = books.transfers.get(self.transfer).ok_or(CallError::rejected("no such transfer"))?;
        books.balance += euros;
        Ok(())
    }
}

/// Moves letters from the inbox to the archive.
#[derive(Deserialize, JsonSchema, Serialize)]
struct Archive {
    letters: Vec<u64>,
}

#[derive(Deserialize, Serialize)]
struct Archived {
    moved: Vec<u64>,
}

impl Mutation<Office> for Archive {
    type Output = Archived;
    type Capture = ();
    type Undo = Unarchive;

    fn contract() -> Contract<Self, Office> {
        Contract::new().updates("letter", |archive: &Self| archive.letters.len())
    }

    fn capture(&self) {}

    async fn run(mut self, cx: &Context<Office>) -> Result<Archived, CallError> {
        self.letters.retain(|letter| cx.app().books().inbox.remove(letter));
        Ok(Archived { moved: self.letters })
    }

    fn undo(&self, (): &(), archived: &Archived) -> Option<Unarchive> {
        Some(Unarchive { letters: archived.moved.clone() })
    }
}

#[derive(Deserialize, JsonSchema, Serialize)]
struct Unarchive {
    letters: Vec<u64>,
}

impl Undo<Office> for Unarchive {
    async fn apply(self, cx: &Context<Office>) -> Result<(), CallError> {
        cx.app().books().inbox.extend(self.letters);
        Ok(())
    }
}
