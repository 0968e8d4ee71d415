//! `belay rotate-key`

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use belay::{Code, Timestamp, json};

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
    let named = args.ledger.wrap_file_or_default().sealing_key_path()?;
    // Renaming onto a link would leave the old key where the link led.
    let path = named.canonicalize().unwrap_or(named);
    if !args.lost {
        belay::load_sealing_key(&path)
            .map_err(|error| invalid(format!("{error}; if it is gone for good, see --lost")))?;
    }

    // The new key is on disk before the ledger hears of it. If this is cut off, the next run finds that file and goes
    // on.
    let new = path.with_added_extension("new");
    let key = belay::load_or_create_sealing_key(&new)?;
    let is_lost = match operator.rotate_sealing_key(key.clone()).await {
        Ok(()) => false,
        Err(error) if error.code() != Code::SealingKeyInvalid => return Err(error),
        Err(_) if args.lost => operator.replace_lost_sealing_key(key).await.map(|()| true)?,
        Err(refusal) => {
            // The ledger has not taken the new key, so a file that stays behind is only clutter.
            let _ = fs::remove_file(&new);
            return Err(refusal);
        }
    };
    let old = replace(&path, &new).map_err(|error| {
        invalid(format!("the ledger's key is now {} ({error}); move it to {}", new.display(), path.display()))
    })?;

    let file = path.display().to_string();
    let old = old.map(|old| old.display().to_string());
    out.either(&json!({ "file": file, "old": old, "lost": is_lost }), || {
        let opens = if is_lost { "nothing" } else { "all" };
        out.line(format_args!("{} has a new key, which opens {opens} that the old one sealed.", plain(&file)));
        out.line("Back it up, copy it to each other machine that uses this ledger, and restart what is running.");
        if let Some(old) = &old {
            out.line(format_args!(
                "What was there is now {}. Delete it once no backup or other ledger needs it.",
                plain(old)
            ));
        }
    });
    Ok(Answer::Yes)
}

/// Puts `new` in the place of `path`. If a file was there, it returns where that is kept.
fn replace(path: &Path, new: &Path) -> io::Result<Option<PathBuf>> {
    let folder = path.with_added_extension("old");
    let old = path.try_exists()?.then(|| folder.join(Timestamp::from(SystemTime::now()).as_micros().to_string()));
    if let Some(old) = &old {
        fs::create_dir_all(&folder)?;
        fs::hard_link(path, old)?;
    }
    fs::rename(new, path)?;
    Ok(old)
}
