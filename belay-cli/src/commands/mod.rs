//! One file for each command.

mod approvals;
mod benchmark;
mod check;
mod checkpoint;
mod completions;
mod conformance;
mod connect;
mod counterfactual;
mod disconnect;
mod doctor;
mod draft_contracts;
mod erase;
mod eval;
mod execute;
mod guard;
mod halt;
mod inspect;
mod keygen;
mod log;
mod login;
mod mend;
mod plan;
mod prove;
mod redo;
mod reopen;
mod replay;
mod report;
mod resolve;
mod rewind;
mod rotate_key;
mod run;
mod serve;
mod sessions;
mod show;
mod token;
mod tools;
mod undo_policy;
mod verify;
mod verify_evidence;
mod verify_export;
mod wrap;

use clap::CommandFactory as _;

use crate::output::Out;
use crate::result::Result;

/// Govern an MCP server, see what an agent did, and take it back.
#[derive(clap::Parser)]
#[command(
    name = "belay",
    version,
    after_help = "Start with:  belay wrap --pack filesystem -- COMMAND FOLDER\n\n\
                  Exit codes: 0 done or sound; 1 ran, and the answer is no; 2 could not run."
)]
pub(crate) struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Move the MCP servers of an agent's app behind Belay
    Connect(connect::Args),
    /// Give an agent's app its own MCP servers back
    Disconnect(disconnect::Args),
    /// Start everything as the agent's app would, and name what is broken or bypasses Belay
    Doctor(doctor::Args),
    /// Log in to a hosted server
    Login(login::Args),
    /// Set up a server to be governed, and print what to paste into the host
    Wrap(wrap::Args),
    /// Be the governed server; this is what the host starts
    Run(run::Args),
    /// Serve the tools to callers with tokens, over REST and MCP
    Serve(serve::Args),
    /// Make a token for `serve --dev`
    Token(token::Args),
    /// List sessions, and what needs attention in them
    Sessions(sessions::Args),
    /// Show what an agent did, step by step
    Show(show::Args),
    /// Search the steps of all sessions
    Log(log::Args),
    /// Take a session's changes back, or only some of them
    Rewind(rewind::Args),
    /// Take the last rewind back, by making the undone calls again
    Redo(redo::Args),
    /// Build a step's undo anew, from a contract that has been mended
    RebuildUndo(mend::StepArgs),
    /// Record that you have undone a step by hand
    MarkUndone(mend::MarkArgs),
    /// Settle a call whose outcome is not known
    Resolve(resolve::Args),
    /// Let a rewound session make changes again
    Reopen(reopen::Args),
    /// Stop all changes, or one agent's, in every process on the ledger
    Halt(halt::Args),
    /// See and decide paused calls
    #[command(subcommand)]
    Approvals(approvals::Args),
    /// Say what a call would do and what policy says of it, without making it
    Plan(plan::Args),
    /// Make one governed call as the agent, and record it
    Execute(execute::Args),
    /// Show the call that was made under a request id
    Inspect(inspect::Args),
    /// Make a recorded read again, and say whether its answer has changed
    Replay(replay::Args),
    /// Decide a recorded session again, under another policy or with one step overridden
    Counterfactual(counterfactual::Args),
    /// List and register tools, and accept changes to a server's
    #[command(subcommand)]
    Tools(tools::Args),
    /// Check that a ledger is as Belay wrote it
    Verify(verify::Args),
    /// Make a key for signing bundles and checkpoints
    Keygen(keygen::Args),
    /// Verify a session, and write it as a signed bundle
    VerifyExport(verify_export::Args),
    /// Check a signed bundle, with no ledger
    VerifyEvidence(verify_evidence::Args),
    /// Sign where every session ends now, so that a later deletion or rewrite shows
    Checkpoint(checkpoint::Args),
    /// Erase a session's data, or each step that holds a text
    Erase(erase::EraseArgs),
    /// Remove old sessions whole
    Prune(erase::PruneArgs),
    /// Replace the key that seals secrets and the contents of files
    RotateKey(rotate_key::Args),
    /// Check contract, policy and wrap files
    Check(check::Args),
    /// Draft cautious contracts for a live server's tools
    DraftContracts(draft_contracts::Args),
    /// Test on a scratch server that undo contracts hold
    Prove(prove::Args),
    /// Test an MCP server against a contract of how it must behave
    #[command(subcommand)]
    Guard(guard::GuardCommand),
    /// Check Belay against its specification, in a scratch ledger
    Conformance(conformance::Args),
    /// Put the service through faults, a crash and races, and check what comes of each
    #[command(subcommand)]
    Eval(eval::Args),
    /// Time governed calls, in a scratch ledger
    Benchmark(benchmark::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self, out: &Out) -> Result {
        match self {
            Self::Connect(args) => connect::run(args, out).await,
            Self::Disconnect(args) => disconnect::run(args, out).await,
            Self::Doctor(args) => doctor::run(args, out).await,
            Self::Login(args) => login::run(args, out).await,
            Self::Wrap(args) => wrap::run(args, out).await,
            Self::Run(args) => run::run(args, out).await,
            Self::Serve(args) => serve::run(args, out).await,
            Self::Token(args) => token::run(&args, out),
            Self::Sessions(args) => sessions::run(args, out).await,
            Self::Show(args) => show::run(args, out).await,
            Self::Log(args) => log::run(args, out).await,
            Self::Rewind(args) => rewind::run(args, out).await,
            Self::Redo(args) => redo::run(args, out).await,
            Self::RebuildUndo(args) => mend::rebuild_undo(args, out).await,
            Self::MarkUndone(args) => mend::mark_undone(args, out).await,
            Self::Resolve(args) => resolve::run(args, out).await,
            Self::Reopen(args) => reopen::run(args, out).await,
            Self::Halt(args) => halt::run(args, out).await,
            Self::Approvals(args) => approvals::run(args, out).await,
            Self::Plan(args) => plan::run(args, out).await,
            Self::Execute(args) => execute::run(args, out).await,
            Self::Inspect(args) => inspect::run(args, out).await,
            Self::Replay(args) => replay::run(args, out).await,
            Self::Counterfactual(args) => counterfactual::run(args, out).await,
            Self::Tools(args) => tools::run(args, out).await,
            Self::Verify(args) => verify::run(args, out).await,
            Self::Keygen(args) => keygen::run(&args, out),
            Self::VerifyExport(args) => verify_export::run(args, out).await,
            Self::VerifyEvidence(args) => verify_evidence::run(&args, out),
            Self::Checkpoint(args) => checkpoint::run(args, out).await,
            Self::Erase(args) => erase::erase(args, out).await,
            Self::Prune(args) => erase::prune(args, out).await,
            Self::RotateKey(args) => rotate_key::run(args, out).await,
            Self::Check(args) => check::run(&args, out).await,
            Self::DraftContracts(args) => draft_contracts::run(args, out).await,
            Self::Prove(args) => prove::run(args, out).await,
            Self::Guard(command) => command.run(out).await,
            Self::Conformance(args) => conformance::run(args, out).await,
            Self::Eval(args) => eval::run(args, out).await,
            Self::Benchmark(args) => benchmark::run(args, out).await,
            Self::Completions(args) => Ok(completions::run(&args, Cli::command(), out)),
        }
    }
}
