//! The lines that the reports of `rewind` and `redo` share.

use belay::exact::Json;
use belay::{Difference, LoggedStep, Operator, SessionId};

use super::show::arguments;
use crate::changes::DiffPrinter;
use crate::flags::LedgerFlags;
use crate::output::{BOLD, DIM, Out, Styled, brief, plain};

const CALL_CHARS_MAX: usize = 90;

pub(super) struct ReportPrinter<'a> {
    reader: &'a Operator,
    session: &'a SessionId,
    ledger: &'a LedgerFlags,
    log: Vec<LoggedStep>,
    full: bool,
    out: &'a Out,
}

impl<'a> ReportPrinter<'a> {
    pub(super) async fn new(
        reader: &'a Operator,
        session: &'a SessionId,
        ledger: &'a LedgerFlags,
        full: bool,
        out: &'a Out,
    ) -> Self {
        // The report is what matters: if the steps' arguments cannot be read, it is shown without them.
        let log = reader.log(session).await.unwrap_or_default();
        Self { reader, session, ledger, log, full, out }
    }

    /// Prints a step's first line, with the arguments that it was called with.
    pub(super) async fn step(&self, step: u64, state: Styled<&str>, tool: &str) {
        let args = match self.log.binary_search_by_key(&step, |logged| logged.step) {
            Ok(at) => self.reader.step_args(&self.log[at]).await.unwrap_or_default(),
            Err(_) => Json::Null,
        };
        self.out.step(step, state, Styled(BOLD, tool), plain(call_text(&args, self.full)));
    }

    pub(super) fn differences(&self, differences: &[Difference]) {
        for difference in differences {
            DiffPrinter { out: self.out, full: self.full }.difference(difference, ["expected", "found"]);
        }
    }

    /// Prints the last line, which says whether the agent is kept out.
    pub(super) async fn standing(&self, dry_run: bool, fenced: bool) {
        let Self { session, ledger, out, .. } = self;
        if dry_run {
            out.line(Styled(DIM, "This was a dry run: nothing was changed."));
        } else if fenced {
            let reopen = format!("belay reopen {session}{}", ledger.hint());
            out.line(Styled(DIM, format!("The agent can change nothing more in it, until `{reopen}`.")));
        } else if self.reader.summary(session).await.is_ok_and(|summary| !summary.closed) {
            out.line(Styled(DIM, "The session stays open."));
        }
    }
}

/// Formats a call's arguments for one line: whole, or as much as fits.
pub(super) fn call_text(args: &Json, full: bool) -> String {
    if full { args.to_string() } else { brief(arguments(args), CALL_CHARS_MAX) }
}
