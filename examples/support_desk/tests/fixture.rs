//! The product in a temporary folder, and short ways to write its calls.

use std::path::PathBuf;

use belay::permit::{Begun, Permit};
use belay::tools::Mutation as _;
use belay::{ApprovalId, Builder, Call, Class, Done, Governor, Operator, Outcome, Problem, Report, Session, json};
use tempfile::TempDir;

use crate::database::Desk;
use crate::setup::{self, bot, staff};
use crate::tools::{CloseTicket, IssueRefund, UpdateAddress};

pub(crate) const NOTHING: [&str; 0] = [];
pub(crate) const ANA_MOVED: &str = "acme customer 1: Ana, 2 Quay Street";
pub(crate) const LAMP_CLOSED: &str = "acme ticket 2: The lamp came broken (closed)";
pub(crate) const MAIL_SENT: &str = "acme mail 1 to ana@example.org: Hello";

pub(crate) struct Product {
    pub(crate) desk: Desk,
    pub(crate) governor: Governor,
    /// A session of the bot at Acme.
    pub(crate) session: Session,
    /// An operator at Acme.
    pub(crate) maria: Operator,
    start: Vec<String>,
    home: TempDir,
}

impl Product {
    pub(crate) async fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let desk = Desk::create(&home.path().join("desk.db")).await.unwrap();
        let governor = setup::governor(&desk, &home.path().join("belay.db")).await.unwrap().build().unwrap();
        let session = governor.start(bot("acme").unwrap()).await.unwrap();
        Self { maria: maria(&governor), start: desk.dump().await.unwrap(), desk, governor, session, home }
    }

    pub(crate) fn ledger(&self) -> PathBuf {
        self.home.path().join("belay.db")
    }

    /// Stands for another process, with its own connection to the ledger.
    pub(crate) async fn process(&self) -> Builder {
        setup::governor(&self.desk, &self.ledger()).await.unwrap()
    }

    pub(crate) async fn elsewhere(&self) -> Governor {
        self.process().await.build().unwrap()
    }

    pub(crate) async fn session_at(&self, tenant: &str) -> Session {
        self.governor.start(bot(tenant).unwrap()).await.unwrap()
    }

    /// Returns the rows that are not as at the start. No tool removes one of those, so that hides nothing.
    pub(crate) async fn changes(&self) -> Vec<String> {
        self.desk.dump().await.unwrap().into_iter().filter(|row| !self.start.contains(row)).collect()
    }

    /// Changes the database behind Belay's back.
    pub(crate) async fn edit(&self, sql: &'static str) {
        sqlx::raw_sql(sql).execute(&self.desk.pool).await.unwrap();
    }

    pub(crate) async fn select(&self, sql: &'static str) -> Vec<String> {
        sqlx::query_scalar(sql).fetch_all(&self.desk.pool).await.unwrap()
    }
}

pub(crate) fn maria(governor: &Governor) -> Operator {
    governor.operator(staff("maria", "acme").unwrap())
}

pub(crate) fn move_to(customer: i64, address: &str) -> Call {
    UpdateAddress { customer, address: address.into() }.to_call().unwrap()
}

pub(crate) fn move_ana() -> Call {
    move_to(1, "2 Quay Street")
}

pub(crate) fn close(ticket: i64) -> Call {
    CloseTicket { ticket }.to_call().unwrap()
}

pub(crate) fn refund(cents: u32) -> Call {
    IssueRefund { ticket: 1, cents }.to_call().unwrap()
}

pub(crate) fn mail() -> Call {
    Call::new("mail.send", json!({ "to": "ana@example.org", "text": "Hello" }))
}

pub(crate) async fn run(session: &Session, call: Call) -> Done {
    match session.govern(call).await.unwrap() {
        Outcome::Done(done) => done,
        other => panic!("expected it to run, got {other}"),
    }
}

pub(crate) async fn pause(session: &Session, call: Call) -> ApprovalId {
    match session.govern(call).await.unwrap() {
        Outcome::Pending(pending) => pending.approval,
        other => panic!("expected a pause, got {other}"),
    }
}

pub(crate) async fn refuse(session: &Session, call: Call) -> Problem {
    match session.govern(call).await.unwrap() {
        Outcome::Refused(problem) => problem,
        other => panic!("expected a refusal, got {other}"),
    }
}

pub(crate) async fn permit(session: &Session, call: Call) -> Permit {
    match session.begin(call).await.unwrap() {
        Begun::Permitted(permit) => permit,
        Begun::Answered(other) => panic!("expected a permit, got {other}"),
    }
}

pub(crate) fn classes(report: &Report) -> Vec<Class> {
    report.steps.iter().map(|step| step.class).collect()
}
