//! `belay guard`: one file for each command.

mod compare_saved;
mod config;
mod expand_tenants;
mod history;

use crate::Result;
use crate::output::Out;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List earlier runs, newest first
    History(history::Args),
    /// Draft and extend contracts
    #[command(subcommand)]
    Contract(Contract),
    /// Record how a server behaves, and see what has changed since
    #[command(subcommand)]
    Baseline(Baseline),
    /// Record a host's MCP settings, and see what has changed since
    #[command(subcommand)]
    Config(config::Args),
}

#[derive(clap::Subcommand)]
pub(crate) enum Contract {
    /// Add an identity for each row of a list of tenants
    ExpandTenants(expand_tenants::Args),
}

#[derive(clap::Subcommand)]
pub(crate) enum Baseline {
    /// Compare the directories of two runs, with no server
    CompareSaved(compare_saved::Args),
}

impl Command {
    pub(crate) async fn run(self, out: &Out) -> Result {
        match self {
            Self::History(args) => history::run(args, out).await,
            Self::Contract(Contract::ExpandTenants(args)) => expand_tenants::run(&args, out),
            Self::Baseline(Baseline::CompareSaved(args)) => compare_saved::run(&args, out),
            Self::Config(args) => config::run(args, out),
        }
    }
}
