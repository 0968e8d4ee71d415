//! `belay disconnect`

use belay::json;

pub(crate) use super::connect::Args;
use super::connect::{conclude, heading, row, say};
use crate::flags::quoted;
use crate::hosts::{Place, Restoration};
use crate::output::{DIM, GOOD, Out, Styled, WARNING, plain};
use crate::result::Result;

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let mut errors = Vec::new();
    let mut restorations = Vec::new();
    for place in Place::find(args.host)? {
        match Restoration::new(&place) {
            Ok(restoration) => restorations.extend(restoration),
            Err(error) => errors.push(error),
        }
    }
    if !out.is_json() {
        restorations.iter().for_each(|restoration| show(restoration, out));
    }
    if restorations.is_empty() && errors.is_empty() {
        say(out, "Nothing is connected. For a project's settings, run this in its folder.");
    }
    let agreed = !restorations.is_empty() && args.consent("Restore these servers?", out).await;

    let mut reports = Vec::new();
    // Two places may share a file, and the later edit must be taken back first.
    for restoration in restorations.iter().rev() {
        let is_done = agreed && restoration.apply().map_err(|error| errors.push(error)).is_ok();
        if is_done {
            let Restoration { place, .. } = restoration;
            let (title, wrap_file) = (place.title(), plain(quoted(&place.wrap_file())));
            say(
                out,
                format_args!("Restored {title}; restart it. `belay sessions -c {wrap_file}` still lists its sessions."),
            );
        }
        let mut report = json!(restoration);
        report["done"] = is_done.into();
        reports.push(report);
    }
    out.either(&json!({ "settings": reports }), || {});
    conclude(errors, agreed || args.dry_run || restorations.is_empty(), out)
}

fn show(restoration: &Restoration, out: &Out) {
    heading(&restoration.place, out);
    if let Some(entry) = &restoration.entry {
        row(out, Styled(WARNING, "remove"), entry, "");
    }
    for server in &restoration.restored {
        row(out, Styled(GOOD, "restore"), server, "");
    }
    for server in &restoration.kept {
        row(out, Styled(DIM, "keep"), server, "it is in the file again, and stays as it is now");
    }
    for server in &restoration.edited {
        let wrap_file = restoration.place.wrap_file();
        let note = format!("its edits in {} stay there; copy them over by hand", wrap_file.display());
        row(out, Styled(WARNING, "note"), server, &note);
    }
    out.line("");
}
