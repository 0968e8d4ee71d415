//! The product's own mailer. Belay does not call it: the host does, under a permit. Its contract is `mail.yaml`.

use belay::Request;
use serde::{Deserialize, Serialize};

use crate::database::{Desk, DeskError};

#[derive(Deserialize)]
struct Mail {
    to: String,
    text: String,
}

#[derive(Serialize)]
pub(crate) struct Receipt {
    mail: i64,
}

pub(crate) async fn send(desk: &Desk, request: &Request) -> Result<Receipt, DeskError> {
    let Mail { to, text } = Mail::deserialize(request.args())?;
    Ok(Receipt { mail: desk.tenant(request).await?.add_mail(&to, &text).await? })
}
