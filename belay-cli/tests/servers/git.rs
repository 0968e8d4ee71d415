//! The `git` pack against the official server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::client::Client;
use crate::installed::python;
use crate::site::{BELAY, Site, assert_covers, succeed};
use crate::tree::tree;

/// Wraps the server on a repository that is on `main`. `edited` tracks the same paths, and `wider`
/// also tracks `local.env`, which `main` ignores.
fn site() -> Site {
    let site = Site::new();
    site.write("repo/text", "one\n");
    site.write("repo/binary", b"\x00\xff");
    site.write("repo/.gitignore", "*.env\n");
    shell(
        &site,
        "git init -b main; git config user.name Ada; git config user.email ada@example.com
         git add .; git commit -m first
         git switch -c edited; echo two > text; git commit -am edit
         git switch -c wider main; echo tracked > local.env; git add -f local.env; git commit -m widen
         git switch main; echo secret > local.env",
    );
    site.wrap(&["--pack", "git"], &[&python(), "-m", "mcp_server_git", "--repository", &site.name("repo")]);
    site
}

/// Does what a person would do in the repository.
fn shell(site: &Site, script: &str) -> String {
    succeed(site.command("sh", &["-ec", script]).current_dir(site.path("repo")))
}

/// Returns the head, the refs, the index with its flags, and the working tree.
fn state(site: &Site) -> (String, BTreeMap<PathBuf, String>) {
    let mut files = tree(&site.path("repo"));
    files.retain(|path, _| !path.starts_with(site.path("repo/.git")));
    (shell(site, "cat .git/HEAD; git for-each-ref; git ls-files --stage -v; git status --porcelain"), files)
}

fn args(site: &Site, mut args: Value) -> Value {
    args["repo_path"] = site.name("repo").into();
    args
}

fn assert_rewinds(site: &Site, calls: &[(&str, Value)]) {
    let (start, mut agent) = (state(site), site.connect());
    for (tool, own) in calls {
        let before = state(site);
        agent.done(tool, args(site, own.clone()));
        assert_ne!(state(site), before, "{tool} changed nothing");
    }
    site.rewind_fully(calls.len());
    assert_eq!(state(site), start);
}

/// Checks that the call pauses in each of the situations that the scripts bring about, one after another.
fn assert_pauses(tool: &str, cases: &[(&str, Value)]) {
    let site = site();
    let mut agent = site.connect();
    for (script, own) in cases {
        shell(&site, &format!("git reset --hard; git clean -f; git switch main; echo secret > local.env; {script}"));
        let before = state(&site);
        eprintln!("after `{script}`");
        agent.paused(tool, args(&site, own.clone()));
        assert_eq!(state(&site), before);
    }
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_pack_covers_exactly_the_servers_tools() {
    assert_covers("git", Site::new().command(&python(), &["-m", "mcp_server_git"]));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn reads_run_and_a_reset_of_nothing_rewinds() {
    let site = site();
    let (start, mut agent) = (state(&site), site.connect());
    for tool in ["git_status", "git_diff_unstaged", "git_diff_staged", "git_log", "git_reset"] {
        agent.done(tool, args(&site, json!({})));
    }
    agent.done("git_diff", args(&site, json!({ "target": "edited" })));
    agent.done("git_show", args(&site, json!({ "revision": "HEAD" })));
    agent.done("git_branch", args(&site, json!({ "branch_type": "local" })));
    site.rewind_fully(1);
    assert_eq!(state(&site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn an_add_to_an_untouched_index_rewinds() {
    let site = site();
    shell(&site, "git branch -u edited; echo changed > text; rm binary; echo new > new; echo left > left");
    assert_rewinds(&site, &[("git_add", json!({ "files": ["text", "binary", "new"] }))]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_reset_of_just_what_the_working_tree_holds_rewinds() {
    let site = site();
    shell(&site, r"echo changed > text; printf '\0\1' > binary; git add .");
    assert_rewinds(&site, &[("git_reset", json!({})), ("git_add", json!({ "files": ["text"] }))]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn an_add_of_text_that_is_not_utf8_rewinds() {
    let site = site();
    site.write("repo/text", b"caf\xe9\n");
    assert_rewinds(&site, &[("git_add", json!({ "files": ["text"] }))]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_reset_whose_capture_brings_the_server_down_is_refused() {
    let site = site();
    site.write("repo/text", b"caf\xe9\n");
    shell(&site, "git add text");
    let start = state(&site);
    let result = site.connect().expect("refused", "git_reset", args(&site, json!({})));
    assert_eq!(result["_meta"]["belay/outcome"]["code"], "capture_failed");
    assert_eq!(state(&site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_checkout_between_branches_with_the_same_paths_rewinds() {
    let site = site();
    shell(&site, "git branch same; echo loose > loose");
    let checkouts = ["same", "edited"].map(|name| ("git_checkout", json!({ "branch_name": name })));
    assert_rewinds(&site, &checkouts);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn an_add_pauses_when_a_reset_would_lose_something() {
    let scripts = [
        "echo staged > binary; git add binary",
        "echo new > new; git add -N new",
        "git merge --no-ff --no-commit -s ours edited",
        "git switch --orphan unborn; echo new > text",
        "git config status.short true; echo staged > binary; git add binary",
    ];
    assert_pauses("git_add", &scripts.map(|script| (script, json!({ "files": ["."] }))));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_reset_pauses_when_an_add_would_not_bring_the_index_back() {
    let scripts = [
        "echo staged > text; git add text; echo newer > text",
        "echo staged > text; git add text; echo loose > loose",
        "git add -f local.env",
        "git config core.fileMode false; git update-index --chmod=+x text",
    ];
    assert_pauses("git_reset", &scripts.map(|script| (script, json!({}))));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_checkout_pauses_when_it_might_write_over_a_file() {
    let cases = [
        ("true", "wider"),
        ("git tag wider main", "wider"),
        ("git tag -d wider; git switch wider", "main"),
        ("echo changed > binary", "edited"),
        ("git switch --detach", "edited"),
        ("git tag v1 edited", "v1"),
        ("git config color.diff always", "wider"),
    ];
    assert_pauses("git_checkout", &cases.map(|(script, name)| (script, json!({ "branch_name": name }))));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_pause_says_why_in_words() {
    let site = site();
    let result =
        site.connect().expect("pending_approval", "git_checkout", args(&site, json!({ "branch_name": "wider" })));
    let said = result["content"].to_string();
    assert!(said.contains("may write over an ignored file") && !said.contains("matches("), "{said}");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn commits_and_branches_need_approval_and_are_reported_as_standing() {
    let site = site();
    shell(&site, "echo changed > text");
    let mut agent = site.connect();
    agent.done("git_add", args(&site, json!({ "files": ["text"] })));
    for (tool, own) in [("git_commit", json!({ "message": "m" })), ("git_create_branch", json!({ "branch_name": "b" }))]
    {
        let before = state(&site);
        site.approve(&agent.paused(tool, args(&site, own.clone())));
        assert_eq!(state(&site), before);
        agent.done(tool, args(&site, own));
        assert_ne!(state(&site), before);
    }
    let end = state(&site);
    site.rewind(&[], &["irreversible", "irreversible", "conflict"]);
    assert_eq!(state(&site), end);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn an_approved_commit_pauses_again_if_more_has_been_staged() {
    let site = site();
    shell(&site, "echo changed > text; git add text");
    let (mut agent, commit) = (site.connect(), args(&site, json!({ "message": "m" })));
    let approval = agent.paused("git_commit", commit.clone());
    site.approve(&approval);
    shell(&site, "git add -f local.env");
    assert_ne!(agent.paused("git_commit", commit), approval);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_persons_later_work_conflicts() {
    for (setup, tool, own, later) in [
        ("echo changed > text", "git_add", json!({ "files": ["text"] }), "echo theirs > new; git add new"),
        ("echo changed > text", "git_add", json!({ "files": ["text"] }), "echo theirs > text"),
        ("echo changed > text; git add text", "git_reset", json!({}), "echo theirs > text"),
        ("true", "git_checkout", json!({ "branch_name": "edited" }), "git branch -f main wider"),
    ] {
        let site = site();
        shell(&site, setup);
        site.connect().done(tool, args(&site, own));
        shell(&site, later);
        let edited = state(&site);
        site.rewind(&[], &["conflict"]);
        assert_eq!(state(&site), edited, "{tool}");
    }
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_path_rule_judges_the_repository_and_the_files_by_where_they_are() {
    let site = site();
    let rules = json!([
        { "match": "git_log", "when": format!("within($args.repo_path, '{}')", site.name("repo")), "verdict": "deny" },
        { "match": "git_add", "when": "glob($args.files[0], 'private/**')", "verdict": "deny" },
    ]);
    site.write("policy.json", json!({ "belay_policy": "0.2", "tools": rules }).to_string());
    site.write("repo/private/a", "a");
    std::os::unix::fs::symlink("repo", site.path("link")).unwrap();
    let (start, mut agent) = (state(&site), Client::start(site.command(BELAY, &["run", "--policy", "policy.json"])));
    for repo_path in ["repo", "link", &site.name("link")] {
        agent.expect("refused", "git_log", json!({ "repo_path": repo_path }));
        agent.done("git_status", json!({ "repo_path": repo_path }));
    }
    for file in ["private/a", &site.name("repo/private/a"), "priv*/a", ":/private/a"] {
        agent.expect("refused", "git_add", args(&site, json!({ "files": [file] })));
    }
    assert_eq!(state(&site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_ledger_is_never_staged_and_an_ignored_one_is_not_in_the_way() {
    let site = site();
    let server = [&python(), "-m", "mcp_server_git", "--repository", &site.name("repo")];
    site.wrap(&["--force", "--pack", "git", "--db", "repo/ledger.db"], &server);
    site.write("repo/new", "new\n");
    let mut agent = site.connect();
    for file in [".", "ledger.db", "*.db", "ledger.d[b]"] {
        agent.expect("refused", "git_add", args(&site, json!({ "files": [file] })));
    }
    site.write("repo/.git/info/exclude", "ledger.db*\n");
    agent.done("git_add", args(&site, json!({ "files": ["."] })));
    assert_eq!(shell(&site, "git diff --cached --name-only"), "new\n");
}
