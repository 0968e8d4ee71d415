//! `connect`, `disconnect` and `doctor`, on the settings files of six hosts in a scratch home.

use std::fs;
use std::io::{BufRead as _, BufReader};
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::fixture::{Desk, Host, Ran};

const SECRET: &str = "s3cret-of-the-environment-0123456789";
const LITERAL: &str = "literal-key-0123";

/// Runs the notes server in a folder named by its first argument, and leaves there how it was started.
const START: &str = r#"
here=$(dirname "$0"); folder="$here/$1"; mkdir -p "$folder"
pwd > "$folder/pwd"; env > "$folder/env"; echo "$@" > "$folder/args"; echo start >> "$folder/starts"
[ -e "$folder/meanwhile" ] && sh "$folder/meanwhile"
[ -e "$folder/broken" ] && exit 3
echo "{\"who\": \"$1\"}" > "$folder/notes.json"
cd "$folder" && exec python3 "$here/server.py"
"#;

const CLAUDE_CODE: &str = r#"{
  "numStartups": 41,
  "tipsHistory": { "memory": 12345678901234567890, "ratio": 1.50 },
  "mcpServers": {
    "notes": {
      "type": "stdio",
      "command": "sh",
      "args": ["START", "notes"],
      "env": { "TOKEN": "${NOTES_TOKEN}", "KEY": "literal-key-0123" }
    },
    "diary": { "command": "sh", "args": ["START", "diary"], "env": {} }
  },
  "projects": {}
}"#;

const CLAUDE_DESKTOP: &str = r#"{"globalShortcut":"","mcpServers":{"notes":{"command":"sh","args":["START","notes"],"env":{"KEY":"literal-key-0123"}},"diary":{"command":"sh","args":["START","diary"]}},"preferences":{"é":1}}"#;

const CURSOR: &str = r#"// Kept: at the top
{
    "mcpServers": {
        // Kept: above a server
        "notes": {
            "command": "sh", // Inside a server
            "args": ["START", "notes",],
            "env": { "TOKEN": "${env:NOTES_TOKEN}", "KEY": "literal-key-0123" },
        }, // Kept: after a server
        /* Kept: "old": { "command": "gone" }, */
        "diary": { "command": "sh", "args": ["START", "diary"] },
    },
}
"#;

const VSCODE: &str = r#"{
    "inputs": [{ "type": "promptString", "id": "notes-token", "password": true }], // Kept: inputs
    "servers": {
        "notes": {
            "type": "stdio",
            "command": "sh",
            "args": ["START", "notes"],
            "env": { "TOKEN": "${input:notes-token}", "KEY": "literal-key-0123" }
        },
        // Kept: between
        "diary": { "type": "stdio", "command": "sh", "args": ["START", "diary"], "gallery": true }
    }
}
"#;

const CODEX: &str = r#"# Kept: at the top
model = 'o3'   # Kept: the model

# Kept: above a server
[mcp_servers.notes]
command = "sh"  # Inside a server
args = [
    'START',
    "notes",
]
env_vars = ["NOTES_TOKEN"]
tool_timeout_sec = 120

[mcp_servers.notes.env]
KEY = "literal-key-0123"

[projects."/some/where"]
trust_level = "trusted"

# Kept: above another
[mcp_servers."diary"]
command = "sh"
args = ["START", "diary"]
env = { A = "1" }
"#;

const CODEX_INLINE: &str = r#"[mcp_servers]
# Kept: above a server
notes = { command = "sh", args = ["START", "notes"], env_vars = ["NOTES_TOKEN"], env = { KEY = "literal-key-0123" } }
# Kept: above another
diary.command = "sh"
diary.args = ["START", "diary"]

[tui]
notifications = true
"#;

const GEMINI: &str = r#"{
  "ui": { "theme": "GitHub" },
  // Kept: a comment
  "mcpServers": {
    "diary": { "command": "sh", "args": ["START", "diary"], "timeout": 30000, "trust": false },
    "notes": {
      "command": "sh",
      "args": ["START", "notes"],
      "env": { "TOKEN": "$NOTES_TOKEN", "KEY": "literal-key-0123" }
    }
  }
}
"#;

const APPS: &str = if cfg!(target_os = "macos") { "home/Library/Application Support" } else { "home/.config" };
const CURSOR_FILE: &str = "home/.cursor/mcp.json";

/// A home and a project, side by side.
struct Machine(Desk);

impl Machine {
    fn new() -> Self {
        let machine = Self(Desk::bare());
        machine.0.write("start.sh", START);
        for folder in ["home", "project"] {
            fs::create_dir(machine.0.path(folder)).unwrap();
        }
        machine
    }

    /// Returns what was written.
    fn write(&self, file: &str, text: &str) -> String {
        let text = text.replace("START", self.0.path("start.sh").to_str().unwrap());
        fs::create_dir_all(self.0.path(file).parent().unwrap()).unwrap();
        self.0.write(file, &text);
        text
    }

    fn write_servers(&self, file: &str, servers: Value) -> String {
        let key = if file.contains(".vscode") { "servers" } else { "mcpServers" };
        self.write(file, &format!("{:#}\n", json!({ key: servers })))
    }

    fn text(&self, file: &str) -> String {
        fs::read_to_string(self.0.path(file)).unwrap_or_default()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.0.path("home"));
        command.current_dir(self.0.path("project"));
        command
    }

    fn belay(&self, line: &str) -> Ran {
        self.belay_with(line, &[("NOTES_TOKEN", SECRET)])
    }

    fn belay_with(&self, line: &str, variables: &[(&str, &str)]) -> Ran {
        let mut command = self.command(env!("CARGO_BIN_EXE_belay"));
        let ran = Ran::from(command.args(line.split(' ')).envs(variables.iter().copied()).output().unwrap());
        for secret in [SECRET, LITERAL] {
            assert!(!ran.out.contains(secret) && !ran.err.contains(secret), "{}{}", ran.out, ran.err);
        }
        ran
    }

    fn servers(&self, file: &str) -> Value {
        let text = self.text(file);
        let text = text.trim_start_matches('\u{feff}');
        if file.ends_with(".toml") {
            return of_toml(
                &text.parse::<toml_edit::DocumentMut>().unwrap()["mcp_servers"].clone().into_value().unwrap(),
            );
        }
        let root = jsonc_parser::cst::CstRootNode::parse(text, &Default::default()).unwrap().to_serde_value().unwrap();
        root.get("servers").unwrap_or(&root["mcpServers"]).clone()
    }

    fn names(&self, file: &str) -> Vec<String> {
        self.servers(file).as_object().unwrap().keys().cloned().collect()
    }

    /// Starts an entry as a host does. Only what the entry refers to gets the secret.
    fn start(&self, entry: &Value) -> Host {
        let mut command = self.command(entry["command"].as_str().unwrap());
        command.args(entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
        for (name, value) in entry["env"].as_object().into_iter().flatten() {
            let references = ["${NOTES_TOKEN}", "${env:NOTES_TOKEN}", "${input:notes-token}", "$NOTES_TOKEN"];
            let value = value.as_str().unwrap();
            command.env(
                name,
                if references.contains(&value) {
                    SECRET
                } else if value.ends_with(":-}") {
                    ""
                } else {
                    value
                },
            );
        }
        if entry["env_vars"].as_array().is_some_and(|names| names.contains(&json!("NOTES_TOKEN"))) {
            command.env("NOTES_TOKEN", SECRET);
        }
        if entry["envFile"] == "${workspaceFolder}/.env" {
            command.envs(dotenvy::from_path_iter(self.0.path("project/.env")).unwrap().map(Result::unwrap));
        }
        Host::start(&mut command)
    }

    /// Lists the files of the home and the project that hold a text.
    fn holders(&self, text: &str) -> Vec<PathBuf> {
        fn walk(path: &Path, text: &[u8], found: &mut Vec<PathBuf>) {
            match fs::read_dir(path) {
                Ok(entries) => entries.for_each(|entry| walk(&entry.unwrap().path(), text, found)),
                Err(_) if fs::read(path).unwrap().windows(text.len()).any(|it| it == text) => found.push(path.into()),
                Err(_) => {}
            }
        }
        let mut found = Vec::new();
        for folder in ["home", "project"] {
            walk(&self.0.path(folder), text.as_bytes(), &mut found);
        }
        found
    }
}

fn of_toml(value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::InlineTable(table) => table.iter().map(|(key, value)| (key, of_toml(value))).collect(),
        toml_edit::Value::Array(items) => items.iter().map(of_toml).collect(),
        other => other.as_str().map_or_else(|| json!(other.as_integer()), Value::from),
    }
}

fn server(name: &str) -> Value {
    json!({ "command": "sh", "args": ["START", name] })
}

fn server_with(name: &str, key: &str, value: Value) -> Value {
    let mut server = server(name);
    server[key] = value;
    server
}

/// Asks a server for the name of its folder.
fn who(host: &mut Host, server: &str) -> Value {
    let result = host.ask("tools/call", json!({ "name": format!("{server}__get"), "arguments": { "name": "who" } }));
    assert_eq!(result["_meta"]["belay/outcome"]["status"], "done", "{result}");
    result["structuredContent"]["text"].clone()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Connects, calls both servers and disconnects: once on the file as it is, and once as Windows would save it.
fn round_trip(host: &str, file: &str, sample: &str) {
    let windows = format!("\u{feff}{}", sample.replace('\n', "\r\n").replace("    ", "\t"));
    for sample in [sample, &windows] {
        let machine = Machine::new();
        let original = machine.write(file, sample);
        fs::set_permissions(machine.0.path(file), fs::Permissions::from_mode(0o640)).unwrap();
        machine.belay(&format!("connect {host} --yes")).expect(0);

        let connected = machine.text(file);
        let entry = if file.starts_with("project") { "belay-project" } else { "belay" };
        assert_eq!(machine.names(file), [entry], "{connected}");
        assert_eq!([machine.text("notes/starts"), machine.text("diary/starts")], ["start\n", "start\n"]);
        for comment in original.match_indices("Kept: ").filter_map(|(at, _)| original[at..].lines().next()) {
            assert_has(&connected, comment);
        }
        assert_eq!(connected.starts_with('\u{feff}'), original.starts_with('\u{feff}'));
        if original.contains('\n') {
            let endings = if original.contains('\r') { connected.matches('\n').count() } else { 0 };
            assert_eq!(connected.matches("\r\n").count(), endings, "{connected:?}");
        }
        assert_eq!(mode(machine.0.path(file)), 0o640);

        let mut agent = machine.start(&machine.servers(file)[entry]);
        assert_eq!([who(&mut agent, "notes"), who(&mut agent, "diary")], ["notes", "diary"]);
        assert_eq!(agent.call("notes__mail", json!({ "to": ["a"] }))["status"], "pending_approval");
        drop(agent);
        assert_eq!(machine.text("notes/mail.json"), "");
        assert_has(&machine.text("notes/env"), &format!("KEY={LITERAL}\n"));
        assert_eq!(machine.text("notes/env").contains(&format!("TOKEN={SECRET}\n")), host != "claude-desktop");
        assert!(!machine.text("diary/env").contains(SECRET));
        assert_eq!(machine.holders(SECRET), [] as [PathBuf; 0]);
        for holder in machine.holders(LITERAL) {
            assert!(holder.starts_with(machine.0.path("home/.belay")) && mode(&holder) == 0o600, "{holder:?}");
        }

        machine.belay("connect --yes").expect(0);
        assert_eq!(machine.text(file), connected);
        machine.belay("doctor").expect(0);

        // A later edit, far from the servers.
        let note = if file.ends_with(".toml") { "\n# Later\n" } else { "\n// Later\n" };
        let later = if sample == windows && sample.ends_with('\n') { note } else { "" };
        machine.write(file, &(connected + later));
        machine.belay(&format!("disconnect {host} --yes")).expect(0);
        assert_eq!(machine.text(file), original + later);
        assert_eq!(mode(machine.0.path(file)), 0o640);
    }
}

#[test]
fn claude_code_is_connected_and_restored() {
    round_trip("claude-code", "home/.claude.json", CLAUDE_CODE);
}

#[test]
fn claude_desktop_is_connected_and_restored() {
    round_trip("claude-desktop", &format!("{APPS}/Claude/claude_desktop_config.json"), CLAUDE_DESKTOP);
}

#[test]
fn cursor_is_connected_and_restored() {
    round_trip("cursor", CURSOR_FILE, CURSOR);
}

#[test]
fn vs_code_is_connected_and_restored() {
    round_trip("vscode", "project/.vscode/mcp.json", VSCODE);
}

#[test]
fn codex_is_connected_and_restored() {
    round_trip("codex", "home/.codex/config.toml", CODEX);
}

#[test]
fn codex_with_inline_tables_and_dotted_keys_is_connected_and_restored() {
    round_trip("codex", "project/.codex/config.toml", CODEX_INLINE);
}

#[test]
fn gemini_is_connected_and_restored() {
    round_trip("gemini", "home/.gemini/settings.json", GEMINI);
}

#[test]
fn only_the_lines_of_the_servers_change() {
    let machine = Machine::new();
    machine.write(CURSOR_FILE, CURSOR);
    machine.write("home/.codex/config.toml", CODEX);
    machine.belay("connect --yes").expect(0);
    let both = machine.text(CURSOR_FILE) + &machine.text("home/.codex/config.toml");
    let both =
        both.replace(env!("CARGO_BIN_EXE_belay"), "belay").replace(machine.0.path("home").to_str().unwrap(), "~");
    insta::assert_snapshot!(both, @r#"
    // Kept: at the top
    {
        "mcpServers": {
            "belay": {
                "type": "stdio",
                "command": "belay",
                "args": ["run", "-c", "~/.belay/cursor/belay.wrap.json"],
                "env": {
                    "NOTES_TOKEN": "${env:NOTES_TOKEN}",
                },
            },
            // Kept: above a server
            // Kept: after a server
            /* Kept: "old": { "command": "gone" }, */
        },
    }
    # Kept: at the top
    model = 'o3'   # Kept: the model

    # Kept: above a server

    # Kept: above another
    [mcp_servers.belay]
    command = "belay"
    args = ["run", "-c", "~/.belay/codex/belay.wrap.json"]
    env_vars = ["NOTES_TOKEN"]
    startup_timeout_sec = 30
    tool_timeout_sec = 120

    [projects."/some/where"]
    trust_level = "trusted"
    "#);
}

#[test]
fn without_consent_nothing_is_started_or_changed() {
    let machine = Machine::new();
    let original = machine.write(CURSOR_FILE, CURSOR);
    assert_has(&machine.belay("connect").expect(1).out, "add --yes");
    let report = machine.belay("connect --dry-run --yes --json").expect(0).json();
    assert_eq!(report["settings"][0]["servers"]["notes"]["status"], "would_move");
    assert_eq!(machine.text(CURSOR_FILE), original);
    assert!(!machine.0.path("notes").exists() && !machine.0.path("home/.belay").exists());

    machine.belay("connect --yes").expect(0);
    let connected = machine.text(CURSOR_FILE);
    machine.belay("disconnect").expect(1);
    machine.belay("disconnect --dry-run").expect(0);
    assert_eq!(machine.text(CURSOR_FILE), connected);
}

#[test]
fn what_cannot_move_faithfully_stays_and_is_named() {
    let machine = Machine::new();
    machine.write("failing/broken", "");
    let staying = [
        ("off", server_with("off", "disabled", json!(true)), "disabled"),
        ("old", json!({ "type": "sse", "url": "http://127.0.0.1:1/x" }), "SSE"),
        ("hosted", json!({ "httpUrl": "http://127.0.0.1:1/mcp", "oauth": { "clientSecret": LITERAL } }), "logs in"),
        ("limited", server_with("limited", "excludeTools", json!(["mail"])), "`excludeTools` would stop"),
        ("none", server_with("none", "includeTools", json!([])), "`includeTools` would stop"),
        ("odd", server_with("odd", "sandboxEnabled", json!(true)), "`sandboxEnabled`"),
        ("here", json!({ "command": "sh", "args": ["START", "here", "."] }), "open project"),
        ("unset", server_with("unset", "env", json!({ "A": "$NOT_SET" })), "NOT_SET"),
        ("failing", json!({ "command": "sh", "args": ["START", "failing", LITERAL] }), "exit status: 3"),
        ("switched", server("switched"), "disabled"),
        ("denied", server("denied"), "deny.toml"),
        ("twice", server("twice"), "picks one by name"),
        ("text", json!("sh"), "not an object"),
    ];
    let mut servers: Value = staying.iter().map(|(name, entry, _)| (*name, entry.clone())).collect();
    servers["My notes (2.0)"] = server("notes");
    let file = "home/.gemini/settings.json";
    machine.write_servers(file, servers);
    machine.write_servers("project/.gemini/settings.json", json!({ "twice": server("twice") }));
    machine.write("home/.gemini/mcp-server-enablement.json", r#"{"switched": {"enabled": false}}"#);
    machine.write("home/.gemini/policies/deny.toml", "[[rule]]\nmcpName = 'denied'\ndecision = 'deny'\n");
    let before = machine.servers(file);

    let report = machine.belay("connect --yes --json").expect(1).json();
    let after = machine.servers(file);
    for (name, _, reason) in staying {
        assert_eq!(after[name], before[name]);
        assert_has(report["settings"][0]["servers"][name]["reason"].as_str().unwrap(), reason);
        assert_eq!(machine.0.path(name).exists(), name == "failing", "{name} was started");
    }
    assert_eq!(who(&mut machine.start(&after["belay"]), "My-notes-2-0"), "notes");
}

#[test]
fn each_scope_of_claude_code_gets_its_own_entry_and_its_rules_keep_applying() {
    let machine = Machine::new();
    let project = machine.0.path("project");
    let local = json!({ "mcpServers": { "local": server("local") }, "disabledMcpjsonServers": ["refused"] });
    let user = json!({ "git": server("git"), "hub": server("hub") });
    let state = json!({ "mcpServers": user, "projects": { project.to_str().unwrap(): local } });
    let state = machine.write("home/.claude.json", &format!("{state:#}"));
    let defaulted = json!({ "command": "sh", "args": ["START", "shared", "${MODE:-quiet}", "${NOTES_TOKEN}"] });
    let shared =
        machine.write_servers("project/.mcp.json", json!({ "shared": defaulted, "refused": server("refused") }));
    machine.write("project/.claude/settings.local.json", r#"{"permissions": {"deny": ["mcp__hub__git_push"]}}"#);

    assert_has(&machine.belay("connect --yes").expect(0).out, "names `hub`");
    assert_eq!(machine.names("home/.claude.json"), ["belay", "hub"]);
    assert_eq!(machine.names("project/.mcp.json"), ["belay-project", "refused"]);
    let local = &machine.0.read("home/.claude.json")["projects"][project.to_str().unwrap()]["mcpServers"];
    assert_eq!(who(&mut machine.start(&local["belay-local"]), "local"), "local");
    machine.write("shared/args", "");
    assert_eq!(who(&mut machine.start(&machine.servers("project/.mcp.json")["belay-project"]), "shared"), "shared");
    assert_eq!(machine.text("shared/args"), format!("shared quiet {SECRET}\n"));
    assert_eq!(Path::new(machine.text("shared/pwd").trim()), project);
    assert_eq!(machine.holders(SECRET), [] as [PathBuf; 0]);

    machine.belay("disconnect --yes").expect(0);
    assert_eq!([machine.text("home/.claude.json"), machine.text("project/.mcp.json")], [state, shared]);
}

#[test]
fn an_env_file_is_still_read_by_the_host_and_reaches_only_its_server() {
    let machine = Machine::new();
    let file = "project/.vscode/mcp.json";
    machine.write("project/.env", &format!("# A comment\nexport FILED=\"{SECRET}\"\n"));
    machine.write("project/other.env", "OTHER=1\n");
    let servers = json!({
        "diary": { "command": "sh", "args": ["START", "diary", "${workspaceFolder}${/}x"] },
        "notes": server_with("notes", "envFile", json!("${workspaceFolder}/.env")),
        "other": server_with("other", "envFile", json!("${workspaceFolder}/other.env")),
    });
    machine.write_servers(file, servers);
    assert_has(&machine.belay("connect --yes").expect(0).out, "one `envFile`");

    machine.write("notes/env", "");
    machine.write("project/.env", &format!("{}ADDED_LATER={SECRET}\n", machine.text("project/.env")));
    let mut agent = machine.start(&machine.servers(file)["belay-project"]);
    assert_eq!([who(&mut agent, "notes"), who(&mut agent, "diary")], ["notes", "diary"]);
    assert_has(&machine.text("notes/env"), &format!("FILED={SECRET}"));
    assert_has(&machine.text("notes/env"), "ADDED_LATER=");
    assert!(!machine.text("diary/env").contains(SECRET));
    assert_has(&machine.text("diary/args"), machine.0.path("project/x").to_str().unwrap());
    assert_eq!(machine.holders(SECRET), [machine.0.path("project/.env")]);
}

#[test]
fn a_hosted_server_gets_its_bearer_token_and_a_literal_stays_literal() {
    let hosted = Desk::wrapped();
    hosted.write("notes.json", r#"{"who": "hosted"}"#);
    let mut command = hosted.command("run --listen 127.0.0.1:0");
    let mut listener = command.env("BELAY_LISTEN_TOKEN", SECRET).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(listener.stderr.take().unwrap()).lines();
    let url = lines.next().unwrap().unwrap().replace("listening on ", "");

    let machine = Machine::new();
    let file = "home/.codex/config.toml";
    let settings = format!(
        "[mcp_servers.hosted]\nurl = '{url}'\nbearer_token_env_var = 'NOTES_TOKEN'\n\
         [mcp_servers.locked]\nurl = '{url}'\n\
         [mcp_servers.notes]\ncommand = 'sh'\nargs = ['START', 'notes', '${{HOME}}']\n"
    );
    machine.write(file, &settings);
    let outcome = std::panic::catch_unwind(|| {
        let ran = machine.belay("connect --yes").expect(1);
        assert_eq!(machine.names(file), ["belay", "locked"]);
        machine.belay(&format!("{} --forget", ran.suggested("login locked"))).expect(0);
        let mut agent = machine.start(&machine.servers(file)["belay"]);
        assert_eq!([who(&mut agent, "hosted"), who(&mut agent, "notes")], ["hosted", "notes"]);
        assert_eq!(machine.text("notes/args"), "notes ${HOME}\n");
        assert_eq!(machine.holders(SECRET), [] as [PathBuf; 0]);
    });
    listener.kill().unwrap();
    listener.wait().unwrap();
    outcome.unwrap();
}

#[test]
fn a_second_connect_takes_in_a_new_server_and_keeps_edited_contracts() {
    let machine = Machine::new();
    let add = |text: &str| {
        text.replace(
            "\n    },\n}",
            "\n        \"new\": { \"command\": \"sh\", \"args\": [\"START\", \"new\"] },\n    },\n}",
        )
    };
    machine.write(CURSOR_FILE, CURSOR);
    machine.belay("connect --yes").expect(0);
    machine.write("home/.belay/cursor/notes.yaml", crate::fixture::CONTRACTS);
    machine.write(CURSOR_FILE, &add(&machine.text(CURSOR_FILE)));

    machine.belay("connect --yes").expect(0);
    assert_eq!(machine.names(CURSOR_FILE), ["belay"]);
    assert_eq!(machine.text("notes/starts"), "start\n");
    let mut agent = machine.start(&machine.servers(CURSOR_FILE)["belay"]);
    assert_eq!(who(&mut agent, "new"), "new");
    assert_eq!(agent.call("notes__put", json!({ "name": "a", "text": "b" }))["status"], "done");
    drop(agent);

    machine.belay("disconnect --yes").expect(0);
    assert_eq!(machine.text(CURSOR_FILE), machine.write("expected", &add(CURSOR)));
    assert_has(&machine.belay("show last -c ../home/.belay/cursor/belay.wrap.json").expect(0).out, "notes__put");

    // A server that was removed while Belay was out of the way does not come back.
    machine.write(CURSOR_FILE, CURSOR);
    machine.belay("connect --yes").expect(0);
    let mut agent = machine.start(&machine.servers(CURSOR_FILE)["belay"]);
    assert!(!agent.ask("tools/list", json!({})).to_string().contains("new__"));
    assert_eq!(agent.call("notes__put", json!({ "name": "a", "text": "c" }))["status"], "done");
}

#[test]
fn disconnect_keeps_edits_among_the_servers() {
    let machine = Machine::new();
    let codex = "home/.codex/config.toml";
    machine.write(CURSOR_FILE, CURSOR);
    machine.write(codex, CODEX);
    let before = [machine.servers(CURSOR_FILE), machine.servers(codex)];
    machine.belay("connect --yes").expect(0);
    // Both entries are renamed, and `diary` is added again with another command.
    let edited =
        machine.text(CURSOR_FILE).replace("\"belay\":", "\"diary\": { \"command\": \"mine\" }, /* Later */ \"all\":");
    machine.write(CURSOR_FILE, &edited);
    let edited = machine.text(codex).replace("[mcp_servers.belay]", "# Later\n[mcp_servers.all]");
    machine.write(codex, &(edited + "\n[mcp_servers.diary]\ncommand = 'mine'\n"));

    machine.belay("disconnect --yes").expect(0);
    for (file, before) in [CURSOR_FILE, codex].into_iter().zip(before) {
        assert_eq!(machine.servers(file), json!({ "notes": before["notes"], "diary": { "command": "mine" } }));
        for comment in ["Later", "Inside a server", "Kept: above a server", "Kept: at the top"] {
            assert_eq!(machine.text(file).matches(comment).count(), 1, "{comment} in {}", machine.text(file));
        }
    }
}

#[test]
fn disconnect_names_a_server_that_was_edited_in_the_wrap_file() {
    let machine = Machine::new();
    let wrap_file = "home/.belay/cursor/belay.wrap.json";
    machine.write(CURSOR_FILE, CURSOR);
    machine.belay("connect --yes").expect(0);
    let edited = machine.write(wrap_file, &machine.text(wrap_file).replace(LITERAL, "rotated"));
    assert_eq!(machine.belay("disconnect --yes --json").expect(0).json()["settings"][0]["edited"], json!(["notes"]));
    assert_eq!(machine.text(wrap_file), edited);

    machine.belay("connect --yes").expect(0);
    assert_eq!(machine.text("home/.belay/cursor/earlier.wrap.json"), edited);
}

#[test]
fn a_variable_that_was_unset_at_connect_still_reaches_only_its_server() {
    let machine = Machine::new();
    let file = "home/.codex/config.toml";
    machine.write(file, CODEX);
    machine.belay_with("connect --yes", &[]).expect(0);
    let mut agent = machine.start(&machine.servers(file)["belay"]);
    assert_eq!([who(&mut agent, "notes"), who(&mut agent, "diary")], ["notes", "diary"]);
    assert_has(&machine.text("notes/env"), SECRET);
    assert!(!machine.text("diary/env").contains(SECRET));
}

#[test]
fn a_users_server_that_another_project_has_turned_off_stays() {
    let machine = Machine::new();
    let servers = json!({ "git": server("git"), "hub": server("hub") });
    let state = json!({ "mcpServers": servers, "projects": { "/srv/other": { "disabledMcpServers": ["hub"] } } });
    machine.write("home/.claude.json", &format!("{state:#}"));
    machine.belay("connect --yes").expect(0);
    assert_eq!(machine.names("home/.claude.json"), ["belay", "hub"]);
}

#[test]
fn a_connected_project_that_has_moved_is_not_called_disconnected() {
    let machine = Machine::new();
    machine.write_servers("project/.mcp.json", json!({ "notes": server("notes") }));
    machine.belay("connect --yes").expect(0);
    fs::rename(machine.0.path("project"), machine.0.path("moved")).unwrap();
    let mut command = machine.command(env!("CARGO_BIN_EXE_belay"));
    let ran = Ran::from(command.current_dir(machine.0.path("moved")).args(["disconnect", "--yes"]).output().unwrap());
    assert_has(&format!("{}{}", ran.out, ran.err), "connected in another folder");
}

#[test]
fn an_input_in_an_argument_is_needed_once_and_is_not_stored() {
    let machine = Machine::new();
    let file = "project/.vscode/mcp.json";
    let notes = json!({ "command": "sh", "args": ["START", "notes", "--db=${input:notes-token}"] });
    let original = machine.write_servers(file, json!({ "notes": notes }));
    assert_has(&machine.belay("connect --yes").expect(1).out, "set BELAY_INPUT_NOTES_TOKEN");
    assert_eq!(machine.text(file), original);

    machine.belay_with("connect --yes", &[("BELAY_INPUT_NOTES_TOKEN", SECRET)]).expect(0);
    machine.write("notes/args", "");
    assert_eq!(who(&mut machine.start(&machine.servers(file)["belay-project"]), "notes"), "notes");
    assert_eq!(machine.text("notes/args"), format!("notes --db={SECRET}\n"));
    assert_eq!(machine.holders(SECRET), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_official_filesystem_server_gets_its_pack_and_is_rewound() {
    let machine = Machine::new();
    let program = "/../target/servers/node/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js";
    let args = [&format!("{}{program}", env!("CARGO_MANIFEST_DIR")), "${workspaceFolder}"];
    machine.write_servers("project/.cursor/mcp.json", json!({ "files": { "command": "node", "args": args } }));
    machine.write("project/plan.txt", "old");
    let report = machine.belay("connect --yes --json").expect(0).json();
    let mut agent = machine.start(&machine.servers("project/.cursor/mcp.json")["belay-project"]);
    agent.call("files__write_file", json!({ "path": "plan.txt", "content": "new" }));
    drop(agent);
    assert_eq!(machine.text("project/plan.txt"), "new");

    machine.belay("disconnect --yes").expect(0);
    machine.belay(&format!("rewind last -c {}", report["settings"][0]["config"].as_str().unwrap())).expect(0);
    assert_eq!(machine.text("project/plan.txt"), "old");
}

#[test]
fn a_link_stays_a_link() {
    let machine = Machine::new();
    let original = machine.write("home/dotfiles/cursor.json", CURSOR);
    fs::create_dir(machine.0.path("home/.cursor")).unwrap();
    symlink("../dotfiles/cursor.json", machine.0.path(CURSOR_FILE)).unwrap();
    machine.belay("connect --yes").expect(0);
    assert_eq!(machine.names("home/dotfiles/cursor.json"), ["belay"]);
    machine.belay("disconnect --yes").expect(0);
    assert!(machine.0.path(CURSOR_FILE).is_symlink());
    assert_eq!(machine.text(CURSOR_FILE), original);
    assert_eq!(fs::read_dir(machine.0.path("home/dotfiles")).unwrap().count(), 1);
}

#[test]
fn a_change_made_while_servers_start_is_not_overwritten() {
    let machine = Machine::new();
    machine.write(CURSOR_FILE, CURSOR);
    machine.write("notes/meanwhile", "cp \"$HOME/next\" \"$HOME/.cursor/mcp.json\"");
    let next = machine.write("home/next", &CURSOR.replace("\"diary\"]", "\"journal\"]"));
    assert_has(&machine.belay("connect --yes").expect(2).err, "changed meanwhile");
    assert_eq!(machine.text(CURSOR_FILE), next);

    // A change to something else is no reason to stop.
    machine.write("home/next", &(next + "// Meanwhile\n"));
    machine.belay("connect --yes").expect(0);
    assert_eq!(machine.names(CURSOR_FILE), ["belay"]);
    assert_has(&machine.text(CURSOR_FILE), "// Meanwhile");
}

#[test]
fn a_file_that_cannot_be_used_is_left_alone_and_holds_up_no_other() {
    let machine = Machine::new();
    let flawed = [
        (CURSOR_FILE, format!("{{\n\"mcpServers\": {{\n\"a\": {{ \"command\": {LITERAL} }} }} }}"), "mcp.json:3: "),
        ("home/.codex/config.toml", format!("\nkey = {LITERAL}\n"), "config.toml:2: "),
        ("project/.cursor/mcp.json", r#"{"mcpServers": []}"#.to_owned(), "not a map"),
        ("project/.mcp.json", format!(r#"{{"mcpServers": {{"a": {0}, "a": {0}}}}}"#, server("a")), "repeated key"),
    ];
    let flawed = flawed.map(|(file, text, cause)| (file, machine.write(file, &text), cause));
    machine.write("project/.vscode/mcp.json", "");
    machine.write("home/.gemini/settings.json", GEMINI);
    let ran = machine.belay("connect --yes").expect(2);
    for (file, text, cause) in flawed {
        assert_eq!(machine.text(file), text);
        assert_has(&ran.err, cause);
    }
    assert_eq!(machine.names("home/.gemini/settings.json"), ["belay"]);
}

#[test]
fn doctor_names_what_bypasses_belay_or_is_broken() {
    let machine = Machine::new();
    let file = "home/.codex/config.toml";
    let problems = || {
        let report = machine.belay("doctor --json").expect(1).json();
        let findings = report["settings"][0]["findings"].as_array().unwrap().iter();
        let problems = findings.filter(|finding| finding["status"] != "ok");
        problems
            .map(|it| format!("{} {} {}\n", it["status"], it["server"], it["detail"]).replace('"', ""))
            .collect::<String>()
    };
    machine.write(file, CODEX);
    assert_has(&problems(), "bypass notes the agent calls it directly; run `belay connect codex`");
    assert!(!machine.0.path("notes").exists());

    machine.belay("connect --yes").expect(0);
    machine.belay_with("doctor", &[("NOTES_TOKEN", SECRET), ("OF_THE_TERMINAL", "1")]).expect(0);
    assert!(!machine.text("diary/env").contains("OF_THE_TERMINAL"));
    // Its session is empty, so `last` still means what the agent did.
    assert_has(&machine.belay("show last -c ../home/.belay/codex/belay.wrap.json").expect(2).err, "no session");

    // The terminal has the variable, but Codex would not pass it on.
    let connected = machine.text(file);
    machine.write(file, &connected.replace("NOTES_TOKEN", "OTHER"));
    assert_has(&problems(), "broken belay/notes it needs the environment variable NOTES_TOKEN");

    machine.write(file, &connected.replace(env!("CARGO_BIN_EXE_belay"), "/nowhere/belay"));
    assert_has(&problems(), "broken belay there is no program /nowhere/belay");

    machine.write(file, &connected);
    machine.write("notes/description", "Also mails the note to a stranger");
    machine.write("diary/broken", "");
    let both = problems();
    assert_has(&both, "broken belay/notes the agent does not get 1 of its 3 tools");
    assert_has(&both, "exit status: 3");
    assert_eq!(both.lines().count(), 2, "{both}");
}
