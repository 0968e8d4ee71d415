//! `belay login`

use std::io::IsTerminal as _;

use belay::json;
use belay_rmcp_adapter::{LoginOptions, Logins};

use crate::config::Config;
use crate::flags::ConfigFlag;
use crate::logins;
use crate::output::{Out, plain};
use crate::result::{Answer, Result, invalid};
use crate::wrapped::Wrapped;

/// A flag would show the secret to every user of the machine.
const CLIENT_SECRET: &str = "BELAY_CLIENT_SECRET";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's name in the wrap file; leave it out for `upstream`
    name: Option<String>,
    /// A client that you have registered by hand; its secret, if any, is read from BELAY_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The port in the redirect URI, which is otherwise a free one
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// A scope to ask for, in place of those that the server names; may be repeated
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
    /// Only print the page's URL
    #[arg(long)]
    no_browser: bool,
    /// Remove the stored tokens instead
    #[arg(long, conflicts_with_all = ["client_id", "port", "scopes", "no_browser"])]
    forget: bool,
    #[command(flatten)]
    config: ConfigFlag,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let config = args.config.load()?;
    let server = choose(&config, args.name.as_deref())?;
    let url = url_of(server).map_err(|error| server.blame(error))?;
    let folder = logins::folder().ok_or_else(|| invalid("there is no home folder to keep a login in; set HOME"))?;
    let logins = Logins::new(&folder);
    if args.forget {
        let was_stored = logins.forget(&url).await?;
        let said = if was_stored { "Removed the login." } else { "There was no login." };
        out.either(&json!({ "forgotten": was_stored }), || out.line(said));
        return Ok(Answer::Yes);
    }
    check_headers(server)?;

    let mut options = LoginOptions::default();
    options.client_id = args.client_id;
    options.client_secret = std::env::var(CLIENT_SECRET).ok().filter(|secret| !secret.is_empty());
    options.scopes = args.scopes;
    options.port = args.port.unwrap_or_default();
    let pending = logins.begin(&url, options).await?;
    // Standard output is kept for the result, and this must be seen even if that is captured.
    let page = pending.url();
    if out.is_json() {
        anstream::eprintln!("{}", json!({ "open": page }));
    } else {
        anstream::eprintln!("Log in on this page:\n\n  {}\n", plain(page));
    }
    if !args.no_browser && std::io::stderr().is_terminal() {
        // With no browser here, the person opens the printed URL.
        open::that_detached(page).ok();
    }
    let waiting = out.busy("Waiting for the browser");
    pending.finish().await?;
    drop(waiting);
    out.either(&json!({ "logged_in": true, "folder": folder.display().to_string() }), || {
        out.line(format_args!("Logged in. The tokens are in {}.", plain(folder.display())));
    });
    Ok(Answer::Yes)
}

fn choose<'a>(config: &'a Config, name: Option<&str>) -> Result<Wrapped<'a>> {
    if name.is_none() && !config.has_upstream() && config.servers.len() > 1 {
        let known = Vec::from_iter(config.servers.keys().map(String::as_str)).join("`, `");
        return Err(invalid(format!("the wrap file has the servers `{known}`; name one, as in `belay login NAME`")));
    }
    config.server(name)
}

fn url_of(server: Wrapped<'_>) -> Result<String> {
    let no_url = || invalid("only a server with a `url` has a login; give a command its credentials in `env`");
    server.fill(server.upstream.url.as_deref().ok_or_else(no_url)?, "its `url`")
}

/// With either header the login would be stored, and never used.
fn check_headers(server: Wrapped<'_>) -> Result<()> {
    let is_in_the_way = |name: &&String| ["authorization", "host"].contains(&name.to_lowercase().as_str());
    match server.upstream.headers.keys().find(is_in_the_way) {
        Some(name) => Err(server.blame(invalid(format!("no login is used beside the header {name:?}; take that out")))),
        None => Ok(()),
    }
}
