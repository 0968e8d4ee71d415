//! `belay redo`

use std::path::PathBuf;

use belay::redo::{Redo, RedoClass, RedoReport};
use belay::{ContractSet, Operator};

use super::report::ReportPrinter;
use crate::flags::{ByFlag, LedgerFlags, find_session};
use crate::output::{BAD, DIM, GOOD, Out, Styled, WARNING, exact, plain};
use crate::result::Result;
use crate::signals::despite_one_signal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A session's name, its id, the start of its id, or `last`
    session: String,
    /// List the calls that would be tried, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Write over changes that others have made since the rewind; another rewind brings those back
    #[arg(long)]
    force: bool,
    /// Go on although the wrap file's server is not set up as the session's was, because it is the same one
    #[arg(long)]
    server_moved: bool,
    /// Show calls and differences whole
    #[arg(long)]
    full: bool,
    /// A policy file for the calls [default: the wrap file's]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

impl Args {
    fn request(&self) -> Redo {
        let mut request = Redo::last();
        if self.dry_run {
            request = request.dry_run();
        }
        if self.force {
            request = request.force();
        }
        if self.server_moved {
            request = request.server_moved();
        }
        request
    }
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let config = args.ledger.wrap_file()?;
    let person = args.by.person()?;
    // A redo makes new changes, so unlike a rewind it does not fall back on an older policy.
    let policy = config.policy(args.policy.as_deref())?;
    let store = args.ledger.store().await?;
    let reader = config.builder_for_operator().store(store.clone()).build()?.operator(person.clone());
    let session = find_session(&reader, &args.session).await?;

    let busy = out.busy(if args.dry_run { "looking" } else { "redoing" });
    let mut upstreams = config.connect().await?;
    upstreams.wait().await;
    let redone = async {
        config.sealing_key(true)?;
        // The calls meet the contracts that the session has pinned, so no file of them is needed.
        let builder = config.builder_for_agent(&upstreams, ContractSet::default()).await?;
        builder.policy(policy).store(store).build()?.operator(person).redo(&session, args.request()).await
    };
    let report = despite_one_signal("redo", redone, |notice| busy.suspend(|| out.warn(notice))).await;
    upstreams.close().await;
    drop(busy);
    let report = report?;

    let clear = if args.dry_run { report.would_fully_redo() } else { report.is_fully_redone() };
    if out.is_json() {
        let mut data = exact(&report);
        data[if args.dry_run { "would_fully_redo" } else { "fully_redone" }] = clear.into();
        out.json(&data);
    } else {
        describe(&report, clear, &args, &reader, out).await;
    }
    Ok(clear.into())
}

async fn describe(report: &RedoReport, clear: bool, args: &Args, reader: &Operator, out: &Out) {
    let session = &report.session;
    let printer = ReportPrinter::new(reader, session, &args.ledger, args.full, out).await;
    for step in &report.steps {
        let (style, word) = match step.class {
            RedoClass::Redone if step.already => (DIM, "was redone"),
            RedoClass::Redone => (GOOD, "redone"),
            RedoClass::WouldRedo => (GOOD, "would redo"),
            RedoClass::Conflict => (BAD, "conflict"),
            RedoClass::Paused => (WARNING, "paused"),
            RedoClass::Indeterminate => (BAD, "unknown"),
            RedoClass::NotReached => (DIM, "not reached"),
            _ => (BAD, "failed"),
        };
        printer.step(step.step, Styled(style, word), &step.tool).await;
        out.note(plain(&step.detail));
        printer.differences(&step.differences);
    }

    out.line(format_args!("\nSession {session}: {}.", Styled(if clear { GOOD } else { BAD }, report.summary())));
    let hint = plain(args.ledger.hint());
    for step in &report.steps {
        if let Some(approval) = &step.approval {
            out.line(format_args!("To go on: belay approvals approve {approval}{hint}, and then this command again."));
        }
        if let Some(new_step) = step.new_step.filter(|_| step.class == RedoClass::Indeterminate) {
            out.line(format_args!(
                "To go on: belay resolve {session} {new_step}{hint} --applied (or --not-applied), and then this command \
                 again."
            ));
        }
    }
    printer.standing(report.dry_run, report.fenced).await;
}
