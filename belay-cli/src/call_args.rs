//! The arguments of the call that `execute` makes or `plan` looks at.

use std::io::Read as _;
use std::path::PathBuf;

use belay::exact::Json;

use crate::flags::json_object;
use crate::result::{Result, invalid};

/// As much as a client may send the proxy in one message.
const BYTES_MAX: usize = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct CallArgs {
    /// Its arguments
    #[arg(long, visible_alias = "arguments", value_name = "JSON", default_value = "{}", value_parser = json_object)]
    args: Json,
    /// Read the arguments from this file, or with `-` from standard input
    #[arg(long, value_name = "FILE", conflicts_with = "args")]
    args_file: Option<PathBuf>,
}

impl CallArgs {
    pub(crate) fn read(self) -> Result<Json> {
        let (source, text) = match self.args_file {
            None => return Ok(self.args),
            Some(path) if path.as_os_str() == "-" => ("standard input".to_owned(), read_standard_input()?),
            Some(path) => (path.display().to_string(), belay::read_text(&path, BYTES_MAX)?),
        };
        let unusable = |cause: String| invalid(format!("{source}: {cause}; give the arguments as one JSON object"));
        let args = text.parse::<Json>().map_err(|error| unusable(format!("this is not usable JSON ({error})")))?;
        if !args.is_object() {
            return Err(unusable("this is not an object".into()));
        }
        Ok(args)
    }
}

fn read_standard_input() -> Result<String> {
    let mut text = String::new();
    let read = std::io::stdin().take(BYTES_MAX as u64 + 1).read_to_string(&mut text);
    read.map_err(|error| invalid(format!("standard input cannot be read ({error}); send JSON in UTF-8")))?;
    if text.len() > BYTES_MAX {
        return Err(invalid(format!("standard input has more than {} MiB; send less", BYTES_MAX >> 20)));
    }
    Ok(text)
}
