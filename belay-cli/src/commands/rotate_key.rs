//! `belay rotate-key`

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use belay::{Timestamp, json};

use crate::flags::LedgerFlags;
use crate::output::{Out, plain};
use crate::result::{Answer, Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The key is lost for good: go on with a new one, though the steps that it sealed can then never be undone
    #[arg(long)]
    lost: bool,
    #[command(flatten)]
    ledger: LedgerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let operator = args.ledger.reader().await?;
    let path = args.ledger.wrap_file_or_default().sealing_key_path()?;
    if args.lost {
        operator.replace_lost_sealing_key(belay::load_or_create_sealing_key(&path)?).await?;
        let file = path.display().to_string();
        out.either(&json!({ "file": file }), || out.line(format_args!("The ledger's key is now {}.", plain(&file))));
        return Ok(Answer::Yes);
    }

    // Renaming onto a link would leave the old key where the link led.
    let path = path.canonicalize().map_err(|error| {
        invalid(format!("cannot find the sealing key {} ({error}); put it there, or see --lost", path.display()))
    })?;
    // The new key is on disk before the ledger hears of it. If this is cut off, the next run finds that file and goes on.
    let new = path.with_added_extension("new");
    operator.rotate_sealing_key(belay::load_or_create_sealing_key(&new)?).await?;
    let old = replace(&path, &new).map_err(|error| {
        invalid(format!("the ledger's key is now {} ({error}); move it to {}", new.display(), path.display()))
    })?;

    let [file, old] = [path, old].map(|path| path.display().to_string());
    out.either(&json!({ "file": file, "old": old }), || {
        out.line(format_args!("{} has a new key, which opens all that the old one sealed.", plain(&file)));
        out.line("Back it up, copy it to each other machine that uses this ledger, and restart what is running.");
        out.line(format_args!("The old key is {}. Delete it once no backup or other ledger needs it.", plain(&old)));
    });
    Ok(Answer::Yes)
}

/// Puts `new` in the place of `path`, and returns where the old key is kept.
fn replace(path: &Path, new: &Path) -> io::Result<PathBuf> {
    let folder = path.with_added_extension("old");
    let old = folder.join(Timestamp::from(SystemTime::now()).as_micros().to_string());
    fs::create_dir_all(&folder)?;
    fs::hard_link(path, &old)?;
    fs::rename(new, path)?;
    Ok(old)
}
