//! `belay token`

use std::time::Duration;

use belay::{Principal, json};

use crate::flags::ConfigFlag;
use crate::output::Out;
use crate::result::{Answer, Result};
use crate::service::Service;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whose token it is
    subject: String,
    /// A role, such as `operator`; may be repeated
    #[arg(long = "role", value_name = "ROLE")]
    roles: Vec<String>,
    /// A scope; may be repeated
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// How long it lasts
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=1_440))]
    minutes: u64,
    #[command(flatten)]
    config: ConfigFlag,
}

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let caller = Principal::new(&args.subject)?.with_roles(&args.roles)?.with_scopes(&args.scopes)?;
    let key = Service::development_key(&args.config.load()?.folder)?;
    let token = belay_http::development_token(&key, &caller, Duration::from_secs(args.minutes * 60))?;
    out.either(&json!({ "token": token }), || out.line(&token));
    Ok(Answer::Yes)
}
