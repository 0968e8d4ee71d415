//! `belay guard contract expand-tenants`

use std::path::PathBuf;

use belay::json;

use crate::output::{Out, plain};
use crate::result::{Answer, Result};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The contract to add to
    base: PathBuf,
    /// CSV with the columns tenant, identity, role and credential_env
    csv: PathBuf,
    /// YAML that gives each role its `permitted_tools`
    roles: PathBuf,
    /// Where to write the contract
    #[arg(short, long, value_name = "FILE", default_value = "contracts/generated-tenants.yaml")]
    output: PathBuf,
}

pub(crate) fn run(args: &Args, out: &Out) -> Result {
    let identities = belay_guard::expand_tenants(&args.base, &args.csv, &args.roles, &args.output)?;
    let output = args.output.to_string_lossy();
    let noun = if identities.len() == 1 { "identity" } else { "identities" };
    out.either(&json!({ "contract": output, "identities": identities }), || {
        out.line(format_args!("Wrote {}, with {} {noun} from the list.", plain(&output), identities.len()));
    });
    Ok(Answer::Yes)
}
