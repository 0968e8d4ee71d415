//! The agent's tools, each with its contract. The doc comment of a tool or a field is what the model reads.

use belay::CallError;
use belay::tools::{Context, Contract, Mutation, Read, Toolbox, Undo, cents};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Customer, Desk, Refund, Ticket};

/// Lists what the model may call. The captures and the undo tools come along, and are kept from it.
pub(crate) fn toolbox() -> Toolbox<Desk> {
    Toolbox::default()
        .read::<FindCustomer>()
        .read::<FindTicket>()
        .mutation::<UpdateAddress>()
        .mutation::<CloseTicket>()
        .mutation::<IssueRefund>()
}

/// Looks a customer up.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct FindCustomer {
    pub(crate) customer: i64,
}

impl Read<Desk> for FindCustomer {
    type Output = Option<Customer>;

    async fn run(self, cx: &Context<Desk>) -> Result<Option<Customer>, CallError> {
        Ok(cx.app().tenant(cx).await?.customer(self.customer).await?)
    }
}

/// Changes where a customer's parcels go.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct UpdateAddress {
    pub(crate) customer: i64,
    /// The street and the number.
    #[schemars(length(min = 1))]
    pub(crate) address: String,
}

impl Mutation<Desk> for UpdateAddress {
    type Output = ();
    type Capture = FindCustomer;
    type Undo = Self;

    fn contract() -> Contract<Self, Desk> {
        Contract::new().updates("customer", 1).per_scope()
    }

    fn capture(&self) -> FindCustomer {
        FindCustomer { customer: self.customer }
    }

    async fn run(self, cx: &Context<Desk>) -> Result<(), CallError> {
        Ok(cx.app().tenant(cx).await?.set_address(self.customer, &self.address).await?)
    }

    fn undo(&self, before: &Option<Customer>, (): &()) -> Option<Self> {
        Some(Self { customer: self.customer, address: before.as_ref()?.address.clone() })
    }
}

/// Looks a ticket up.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct FindTicket {
    pub(crate) ticket: i64,
}

impl Read<Desk> for FindTicket {
    type Output = Option<Ticket>;

    async fn run(self, cx: &Context<Desk>) -> Result<Option<Ticket>, CallError> {
        Ok(cx.app().tenant(cx).await?.ticket(self.ticket).await?)
    }
}

/// Closes a ticket.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct CloseTicket {
    pub(crate) ticket: i64,
}

impl Mutation<Desk> for CloseTicket {
    type Output = ();
    type Capture = FindTicket;
    type Undo = RestoreTicket;

    fn contract() -> Contract<Self, Desk> {
        Contract::new().updates("ticket", 1).per_scope()
    }

    fn capture(&self) -> FindTicket {
        FindTicket { ticket: self.ticket }
    }

    async fn run(self, cx: &Context<Desk>) -> Result<(), CallError> {
        Ok(cx.app().tenant(cx).await?.set_status(self.ticket, "closed").await?)
    }

    fn undo(&self, before: &Option<Ticket>, (): &()) -> Option<RestoreTicket> {
        Some(RestoreTicket { ticket: self.ticket, status: before.as_ref()?.status.clone() })
    }
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct RestoreTicket {
    pub(crate) ticket: i64,
    pub(crate) status: String,
}

impl Undo<Desk> for RestoreTicket {
    async fn apply(self, cx: &Context<Desk>) -> Result<(), CallError> {
        Ok(cx.app().tenant(cx).await?.set_status(self.ticket, &self.status).await?)
    }
}

/// Pays money back to the customer of a ticket.
#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct IssueRefund {
    pub(crate) ticket: i64,
    /// The amount, in euro cents.
    #[schemars(range(min = 1))]
    pub(crate) cents: u32,
}

impl Mutation<Desk> for IssueRefund {
    type Output = Refund;
    type Capture = ();
    type Undo = CancelRefund;

    fn contract() -> Contract<Self, Desk> {
        Contract::new()
            .spends("refund", |call: &Self| cents(call.cents.into()), "EUR")
            .created(|_, refund| FindRefund { refund: refund.id })
            .reconcile(|_, cx| async move { Ok(cx.app().tenant(&cx).await?.refund_by_key(cx.call_key()).await?) })
    }

    fn capture(&self) {}

    async fn run(self, cx: &Context<Desk>) -> Result<Refund, CallError> {
        Ok(cx.app().tenant(cx).await?.add_refund(self.ticket, self.cents, cx.call_key()).await?)
    }

    fn undo(&self, (): &(), refund: &Refund) -> Option<CancelRefund> {
        Some(CancelRefund { refund: refund.id })
    }
}

#[derive(Deserialize, JsonSchema, Serialize)]
struct FindRefund {
    refund: i64,
}

impl Read<Desk> for FindRefund {
    type Output = Option<Refund>;

    async fn run(self, cx: &Context<Desk>) -> Result<Option<Refund>, CallError> {
        Ok(cx.app().tenant(cx).await?.refund(self.refund).await?)
    }
}

#[derive(Deserialize, JsonSchema, Serialize)]
pub(crate) struct CancelRefund {
    refund: i64,
}

impl Undo<Desk> for CancelRefund {
    async fn apply(self, cx: &Context<Desk>) -> Result<(), CallError> {
        Ok(cx.app().tenant(cx).await?.remove_refund(self.refund).await?)
    }
}
