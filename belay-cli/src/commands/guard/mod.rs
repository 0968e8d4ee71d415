//! `belay guard`: one file for each command.

mod baseline;
mod compare_saved;
mod config;
mod doctor;
mod expand_tenants;
mod generate;
mod history;
mod monitor;
mod run;

use crate::output::Out;
use crate::result::Result;

#[derive(clap::Subcommand)]
pub(crate) enum GuardCommand {
    /// Test a server against a contract, and write the reports
    Run(run::Args),
    /// Check a contract, and see whether its server answers
    Doctor(doctor::Args),
    /// Run a contract again and again, and post what is newly wrong to a webhook
    Monitor(monitor::Args),
    /// List earlier runs, newest first
    History(history::Args),
    /// Draft and extend contracts
    #[command(subcommand)]
    Contract(ContractCommand),
    /// Record how a server behaves, and see what has changed since
    #[command(subcommand)]
    Baseline(BaselineCommand),
    /// Record a host's MCP settings, and see what has changed since
    #[command(subcommand)]
    Config(config::Args),
}

#[derive(clap::Subcommand)]
pub(crate) enum ContractCommand {
    /// Draft a cautious contract from the tools that a server lists
    Generate(generate::Args),
    /// Add an identity for each row of a list of tenants
    ExpandTenants(expand_tenants::Args),
}

#[derive(clap::Subcommand)]
pub(crate) enum BaselineCommand {
    /// Call each tool once, and record what it does
    Capture(baseline::Capture),
    /// Call each tool once, and compare with a baseline
    Compare(baseline::Compare),
    /// Compare the directories of two runs, with no server
    CompareSaved(compare_saved::Args),
}

impl GuardCommand {
    pub(crate) async fn run(self, out: &Out) -> Result {
        match self {
            Self::Run(args) => run::run(args, out).await,
            Self::Doctor(args) => doctor::run(args, out).await,
            Self::Contract(ContractCommand::Generate(args)) => generate::run(args, out).await,
            Self::Baseline(BaselineCommand::Capture(args)) => baseline::capture(args, out).await,
            Self::Baseline(BaselineCommand::Compare(args)) => baseline::compare(args, out).await,
            Self::Monitor(args) => monitor::run(args, out).await,
            Self::History(args) => history::run(args, out).await,
            Self::Contract(ContractCommand::ExpandTenants(args)) => expand_tenants::run(&args, out),
            Self::Baseline(BaselineCommand::CompareSaved(args)) => compare_saved::run(&args, out),
            Self::Config(args) => config::run(args, out),
        }
    }
}
