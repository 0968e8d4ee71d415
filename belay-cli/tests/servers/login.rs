//! `belay login` against the official SDK's authorization server, judged by what that server saw.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use serde_json::{Value, json};

use crate::client::{PATIENCE, lines};
use crate::installed::{node_program, node_script};
use crate::site::{BELAY, Site};

const LOGINS: &str = ".local/state/belay/logins";
const CONTRACT: &str = r#"
belay_contract: "0.2"
tool: put
reversibility: reversible
effects: [{ type: update, resource: note, count: 1 }]
capture: { as: note, tool: get, args: {} }
undo: { tool: put, args: { text: $state.note.text } }
"#;

/// A hosted server, and a site that wraps it as `upstream`.
struct Hosted {
    site: Site,
    server: Child,
    url: String,
}

impl Hosted {
    fn new() -> Self {
        let site = Site::new();
        let mut command = node_script("oauth-server.cjs");
        let mut server =
            command.current_dir(site.path("")).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let line = lines(server.stderr.take().unwrap()).recv_timeout(PATIENCE).unwrap();
        let url = line.strip_prefix("listening on ").unwrap_or_else(|| panic!("{line}")).to_owned();
        site.write("contracts.yaml", CONTRACT);
        let hosted = Self { site, server, url };
        hosted.wrap(json!({ "url": hosted.url }));
        hosted
    }

    fn logged_in() -> Self {
        let hosted = Self::new();
        hosted.log_in(&[]);
        hosted
    }

    fn wrap(&self, upstream: Value) {
        let wrap = json!({ "belay_wrap": "0.1", "upstream": upstream, "contracts": ["contracts.yaml"] });
        self.site.write("belay.wrap.json", wrap.to_string());
    }

    fn login_command(&self, args: &[&str]) -> Command {
        self.site.command(BELAY, &[&["login", "--no-browser"], args].concat())
    }

    fn log_in(&self, args: &[&str]) {
        let (output, said) = with_browser(self.login_command(args), |_| {});
        assert!(output.status.success(), "{said}");
    }

    /// Returns the details of the server's events of one kind.
    fn events(&self, kind: &str) -> Vec<String> {
        let events = fs::read_to_string(self.site.path("events")).unwrap_or_default();
        events.lines().filter_map(|line| Some(line.strip_prefix(kind)?.strip_prefix(' ')?.to_owned())).collect()
    }

    /// Runs a read that has to fail, and returns all that was printed.
    fn failed_read(&self) -> String {
        let output = self.site.command(BELAY, &["execute", "get"]).output().unwrap();
        assert!(!output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn token_file(&self) -> PathBuf {
        let mut files = fs::read_dir(self.site.path(LOGINS)).unwrap().map(|entry| entry.unwrap().path());
        files.find(|path| path.extension().is_some_and(|extension| extension == "json")).unwrap()
    }

    fn assert_no_token_in(&self, said: &str) {
        let ledger = ["belay.db", "belay.db-wal"].map(|name| fs::read(self.site.path(name)).unwrap_or_default());
        let all = [said, &String::from_utf8_lossy(&ledger.concat()), &self.site.belay(&["log", "--json"])].concat();
        let tokens = self.events("token");
        assert!(!tokens.is_empty() && !tokens.iter().any(|token| all.contains(token)), "{said}");
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// Runs a login and plays its browser. `meanwhile` gets the redirect before it is followed. Returns standard error too.
fn with_browser(mut command: Command, meanwhile: impl FnOnce(&str)) -> (Output, String) {
    let mut login = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let log = lines(login.stderr.take().unwrap());
    let mut said = String::new();
    while let Ok(line) = log.recv_timeout(PATIENCE) {
        said += &line;
        if line.starts_with("  http://127.0.0.1:") {
            let redirect = visit(line.trim(), "redirect_url");
            meanwhile(&redirect);
            assert_eq!(visit(&redirect, "http_code"), "200");
            break;
        }
    }
    said.extend(log);
    (login.wait_with_output().unwrap(), said)
}

/// Fetches a page, and returns one of curl's variables.
fn visit(url: &str, variable: &str) -> String {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-sS", "--noproxy", "*", "-o", "/dev/null", "-w", &format!("%{{{variable}}}"), url]);
    crate::site::succeed(&mut curl)
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_named_server_asks_for_a_login_and_then_works_and_rewinds() {
    let hosted = Hosted::new();
    let servers = json!({ "notes": { "url": hosted.url, "contracts": ["contracts.yaml"] } });
    hosted.site.write("belay.wrap.json", json!({ "belay_wrap": "0.1", "servers": servers }).to_string());
    let mut agent = hosted.site.connect();
    let refused = agent.request("tools/call", json!({ "name": "notes__put", "arguments": { "text": "early" } }));
    assert!(refused.to_string().contains("run `belay login notes -c "), "{refused}");
    drop(agent);

    hosted.log_in(&["notes"]);
    assert_eq!([hosted.events("login"), hosted.events("scopes")], [["Belay"], ["notes"]]);
    let mode = |path: PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(hosted.site.path(LOGINS)), mode(hosted.token_file())), (0o700, 0o600));

    hosted.site.connect().done("notes__put", json!({ "text": "second" }));
    hosted.site.write("epoch", "2");
    hosted.site.belay(&["rewind", "last"]);
    assert_eq!(hosted.events("put"), ["second", "first"]);
    assert_eq!(hosted.events("refresh").len(), 1);
    hosted.assert_no_token_in("");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn proxies_that_get_a_401_at_once_share_one_refresh_and_each_call_runs_once() {
    let hosted = Hosted::logged_in();
    let mut agents = [(); 3].map(|()| hosted.site.connect());
    for agent in &mut agents {
        agent.done("get", json!({}));
    }
    hosted.site.write("epoch", "2");
    std::thread::scope(|scope| {
        for agent in &mut agents {
            scope.spawn(|| agent.done("get", json!({})));
        }
    });
    assert_eq!(hosted.events("refresh").len(), 1);

    hosted.site.write("epoch", "3");
    agents[0].done("put", json!({ "text": "second" }));
    assert_eq!((hosted.events("refresh").len(), hosted.events("put").len()), (2, 1));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn an_expired_token_is_refreshed_before_it_is_sent() {
    let hosted = Hosted::new();
    hosted.site.write("lifetime", "0");
    hosted.log_in(&[]);
    hosted.site.write("lifetime", "3600");
    hosted.site.write("epoch", "2");
    hosted.site.connect().done("get", json!({}));
    assert_eq!((hosted.events("refresh").len(), hosted.events("refused").len()), (1, 0));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_revoked_login_says_what_to_run_and_a_running_proxy_takes_up_the_new_one() {
    let hosted = Hosted::logged_in();
    let mut agent = hosted.site.connect();
    agent.done("get", json!({}));
    hosted.site.write("epoch", "2");
    hosted.site.write("revoked", "");
    for _ in 0..2 {
        let refused = agent.request("tools/call", json!({ "name": "put", "arguments": { "text": "no" } })).to_string();
        assert!(refused.contains("run `belay login -c "), "{refused}");
        hosted.assert_no_token_in(&refused);
    }
    assert_eq!(hosted.events("refresh").len(), 1);

    hosted.log_in(&[]);
    agent.done("put", json!({ "text": "second" }));
    assert_eq!(hosted.events("put"), ["second"]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn an_edited_wrap_file_cannot_send_the_token_elsewhere() {
    let hosted = Hosted::logged_in();
    hosted.site.write("epoch", "2");
    hosted.wrap(json!({ "url": hosted.url.replace("/mcp", "/other") }));
    assert!(hosted.failed_read().contains("there is no login for its URL"));
    let sent = hosted.events("other");
    assert!(!sent.is_empty() && sent.iter().all(|header| header == "undefined"), "{sent:?}");

    hosted.wrap(json!({ "url": hosted.url, "headers": { "Host": "localhost" } }));
    hosted.failed_read();
    assert_eq!((hosted.events("refused").len(), hosted.events("refresh").len()), (0, 0));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn an_agent_with_the_home_folder_cannot_read_the_tokens() {
    let hosted = Hosted::logged_in();
    let site = &hosted.site;
    fs::remove_file(site.path("belay.wrap.json")).unwrap();
    site.wrap(&["--pack", "filesystem"], &["node", &node_program("server-filesystem"), &site.name("")]);
    let mut agent = site.connect();
    agent.done("read_text_file", json!({ "path": site.name("contracts.yaml") }));
    let read = json!({ "name": "read_text_file", "arguments": { "path": hosted.token_file() } });
    let refused = agent.request("tools/call", read);
    assert_eq!(refused["isError"], true);
    hosted.assert_no_token_in(&refused.to_string());
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_client_that_was_registered_by_hand_logs_in_and_refreshes_with_its_secret() {
    let hosted = Hosted::new();
    for (secret, works) in [("wrong", false), ("sesame", true)] {
        let mut command = hosted.login_command(&["--client-id", "by-hand", "--scope", "notes", "--scope", "more"]);
        command.env("BELAY_CLIENT_SECRET", secret);
        let (output, said) = with_browser(command, |_| {});
        assert_eq!((output.status.success(), said.contains("invalid_client")), (works, !works), "{said}");
    }
    hosted.site.write("epoch", "2");
    hosted.site.connect().done("get", json!({}));
    assert_eq!([hosted.events("login"), hosted.events("refresh")], [["By hand"], ["By hand"]]);
    assert_eq!(hosted.events("scopes")[0], "notes,more");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_wrong_state_or_a_declined_login_changes_nothing_and_forgetting_removes_the_tokens() {
    let hosted = Hosted::new();
    let with_other_state =
        |redirect: &str| assert_eq!(visit(&redirect.replace("state=", "state=x"), "http_code"), "400");
    let (output, said) = with_browser(hosted.login_command(&[]), with_other_state);
    assert!(output.status.success(), "{said}");
    let stored = fs::read(hosted.token_file()).unwrap();

    hosted.site.write("declined", "");
    let (output, said) = with_browser(hosted.login_command(&[]), |_| {});
    assert!(!output.status.success() && said.contains("access_denied"), "{said}");
    assert_eq!(fs::read(hosted.token_file()).unwrap(), stored);

    let file = hosted.token_file();
    hosted.site.belay(&["login", "--forget"]);
    assert!(!file.exists());
    assert!(hosted.failed_read().contains("run `belay login -c "));
}
