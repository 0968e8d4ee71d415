//! `belay guard`: one file for each command.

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
}

#[derive(clap::Subcommand)]
pub(crate) enum Contract {}

#[derive(clap::Subcommand)]
pub(crate) enum Baseline {}

impl Command {
    pub(crate) async fn run(self, out: &Out) -> Result {
        match self {
            Self::History(args) => history::run(args, out).await,
        }
    }
}
