//! `belay erase` and `belay prune`

use std::path::PathBuf;

use belay::erasure::{Erasure, Selection, SessionErasure};
use belay::{Operator, SigningKey, Timestamp, json};

use crate::flags::{self, ByFlag, LedgerFlags, find_session};
use crate::output::{BOLD, DIM, Out, Styled, WARNING, count, plain};
use crate::prompt;
use crate::result::{Answer, Result, invalid};

/// How many sessions a person is shown. `--json` has them all.
const SESSIONS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct EraseArgs {
    /// A session's name, its id, the start of its id, or `last`
    #[arg(required_unless_present = "matching")]
    session: Option<String>,
    /// Erase each step, in any session, whose data holds this text in upper or lower case
    #[arg(long, value_name = "TEXT", conflicts_with = "session")]
    matching: Option<String>,
    /// Remove the session whole, with its chain, as `prune` does
    #[arg(long, conflicts_with = "matching")]
    remove: bool,
    #[command(flatten)]
    flags: ErasureFlags,
}

#[derive(clap::Args)]
pub(crate) struct PruneArgs {
    /// Remove the sessions with no event since then: a span such as 90d, a date, or a time
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    older_than: Timestamp,
    /// First write a signed bundle of each into this folder
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,
    /// The private key for --archive, from `belay keygen` [default: the wrap file's `serve.evidence_key`]
    #[arg(long, value_name = "FILE", requires = "archive")]
    key: Option<PathBuf>,
    #[command(flatten)]
    flags: ErasureFlags,
}

#[derive(clap::Args)]
struct ErasureFlags {
    /// Say what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    by: ByFlag,
    #[command(flatten)]
    ledger: LedgerFlags,
}

struct Archive {
    folder: PathBuf,
    key: SigningKey,
}

pub(crate) async fn erase(args: EraseArgs, out: &Out) -> Result {
    let operator = args.flags.ledger.operator(args.flags.by.person()?).await?;
    let selection = match args.matching {
        Some(text) => Selection::Matching(text),
        None => {
            let session = find_session(&operator, &args.session.unwrap_or_default()).await?;
            if args.remove { Selection::WholeSession(session) } else { Selection::Session(session) }
        }
    };
    run(&operator, selection, None, &args.flags, out).await
}

pub(crate) async fn prune(args: PruneArgs, out: &Out) -> Result {
    let mut archive = None;
    if let Some(folder) = args.archive {
        let config = args.flags.ledger.wrap_file_or_default();
        let key = args.key.or_else(|| config.serve.evidence_key.as_ref().map(|key| config.resolve(key)));
        let key =
            key.ok_or_else(|| invalid("an archive is signed; make a key with `belay keygen`, and give it as --key"))?;
        archive = Some(Archive { folder, key: belay::load_signing_key(key)? });
    }
    let operator = args.flags.ledger.operator(args.flags.by.person()?).await?;
    run(&operator, Selection::IdleSince(args.older_than), archive, &args.flags, out).await
}

async fn run(
    operator: &Operator,
    selection: Selection,
    archive: Option<Archive>,
    flags: &ErasureFlags,
    out: &Out,
) -> Result {
    let busy = out.busy("searching");
    let plan = operator.plan_erasure(selection).await?;
    drop(busy);
    if flags.dry_run {
        report(&plan, true, out);
        return Ok(plan.is_complete().into());
    }
    // With nothing to erase there is nothing to ask, and the work of an erasure that was cut off is still finished.
    if !flags.yes && !plan.sessions.is_empty() {
        report(&plan, true, out);
        if !prompt::is_possible(out) {
            return Err(invalid("nothing was erased, as there is no terminal to ask at; give --yes to go ahead"));
        }
        if !prompt::confirm("This cannot be taken back. Go ahead?".into()).await {
            return Ok(Answer::No);
        }
    }

    if let Some(Archive { folder, key }) = &archive {
        let _busy = out.busy("archiving");
        operator.archive(&plan, key, folder).await?;
    }
    let busy = out.busy("erasing");
    let done = operator.carry_out(plan).await?;
    drop(busy);
    report(&done, false, out);
    if let Some(Archive { folder, .. }) = archive.filter(|_| !out.is_json() && !done.sessions.is_empty()) {
        out.line(format_args!("Their signed bundles are in {}.", plain(folder.display())));
    }
    Ok(done.is_complete().into())
}

fn report(erasure: &Erasure, is_plan: bool, out: &Out) {
    let mut data = json!(erasure);
    data["dry_run"] = is_plan.into();
    data["complete"] = erasure.is_complete().into();
    out.either(&data, || {
        for session in erasure.sessions.iter().take(SESSIONS_SHOWN) {
            out.line(format_args!("{}  {}", Styled(BOLD, &session.session), describe(session)));
        }
        if let Some(more @ 1..) = erasure.sessions.len().checked_sub(SESSIONS_SHOWN) {
            out.line(Styled(DIM, format!("... and {more} more; --json lists them all")));
        }
        for kept in &erasure.kept {
            out.line(format_args!("{} {kept}", Styled(WARNING, "kept:")));
        }
        let verb = if is_plan { "Would erase" } else { "Erased" };
        match erasure.sessions.len() {
            0 => out.line(format_args!("{verb} nothing.")),
            sessions => {
                out.line(format_args!("{verb} {} of {}.", count(erasure.steps(), "step"), count(sessions, "session")))
            }
        }
    });
}

fn describe(session: &SessionErasure) -> String {
    let steps = count(session.steps.len(), "step");
    let mut what = match (session.removed, session.closed) {
        (true, _) => format!("the whole session, with its {steps}"),
        (false, true) => format!("all its data, in {steps}"),
        (false, false) => format!("the data of {steps}"),
    };
    let losses = [(session.undoable, "ends the undo of", "change"), (session.approvals, "withdraws", "open approval")];
    for (number, verb, noun) in losses.into_iter().filter(|(number, ..)| *number > 0) {
        what += &format!("; {}", Styled(WARNING, format!("that {verb} {}", count(number, noun))));
    }
    what
}
