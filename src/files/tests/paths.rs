//! A snapshot is of the thing that a write would change.

use super::Op::*;
use super::*;

fn linked_world() -> Sandbox {
    Sandbox::new(&[
        Write("f", b"a"),
        Mkdir("d/e"),
        Link("relative", "f"),
        Link("chain", "relative"),
        Link("absolute", "@/root/d"),
        Link("deep", "d/e"),
        Link("across", "../second/g"),
        Link("dangling", "d/new"),
        Link("out", "@/outside"),
        Link("loop", "loop"),
        Link("../alias", "root"),
    ])
}

/// Checks the resolved path, or words of the refusal.
#[track_caller]
fn check(sandbox: &Sandbox, mut args: Value, cases: &[(&str, Result<&str, &str>)]) {
    for (path, wanted) in cases {
        args["path"] = sandbox.spell(path).into();
        let snapshot = sandbox.call(SNAPSHOT, args.clone());
        match wanted {
            Ok(wanted) => assert_eq!(snapshot.map(|s| s["path"].clone()), Ok(sandbox.spell(wanted).into()), "{path:?}"),
            Err(words) => assert_rejected(snapshot, words),
        }
    }
}

#[test]
fn a_write_to_the_path_lands_at_the_resolved_path() {
    let paths = ["f", "./d//new", "chain", "absolute/new", "deep/../new", "across", "dangling", "../second/g", "~"];
    for path in paths.into_iter().chain(["@/second/../root/f", "/..@/root/f", " f ", "\"f\""]) {
        let sandbox = linked_world();
        let resolved = sandbox.snapshot(path).unwrap()["path"].clone();
        let path = sandbox.at(&sandbox.spell(path));
        fs::write(&path, "written").unwrap();
        assert_eq!(resolved, path.canonicalize().unwrap().to_str().unwrap(), "{path:?}");
    }
}

#[test]
fn a_path_with_no_sure_end_inside_the_roots_is_refused() {
    let cases = [
        ("..", Err("outside the roots")),
        ("../outside/secret", Err("outside the roots")),
        ("@/root-like/f", Err("outside the roots")),
        ("out/secret", Err("outside the roots")),
        ("out/../root/f", Err("outside the roots")),
        ("@/alias/f", Err("outside the roots")),
        ("loop", Err("symbolic links")),
        ("f/x", Err("not a directory")),
        ("f/..", Err("not a directory")),
        ("new/../f", Err("does not exist")),
        ("", Err("empty")),
        ("a\0b", Err("NUL")),
        (&"a/".repeat(300), Err("levels below")),
        (&"a".repeat(300), Err("shorter")),
        (&"a".repeat(5000), Err("longer than")),
    ];
    check(&linked_world(), json!({}), &cases);
}

#[test]
fn only_the_last_link_is_kept_when_follow_is_false() {
    let cases = [
        ("chain", Ok("@/root/chain")),
        ("out", Ok("@/root/out")),
        ("loop", Ok("@/root/loop")),
        ("absolute/e/", Ok("@/root/d/e")),
        ("deep/", Err("the link or its target")),
        ("deep/.", Err("the link or its target")),
    ];
    check(&linked_world(), json!({ "follow": false }), &cases);
}

#[test]
fn a_root_behind_a_link_has_both_spellings_while_the_link_leads_there() {
    let mut sandbox = linked_world();
    sandbox.files = Files::new([sandbox.base.join("alias")]).unwrap();
    sandbox.apply(&[Link("by-alias", "@/alias/f")]);
    let f = Ok("@/root/f");
    check(&sandbox, json!({}), &[("f", f), ("@/alias/f", f), ("@/root/f", f), ("by-alias", f), ("../alias/f", f)]);
    check(&sandbox, json!({ "follow": false }), &[("@/alias", Err("outside the roots"))]);
    sandbox.apply(&[Remove("../alias"), Link("../alias", "outside")]);
    check(&sandbox, json!({}), &[("@/alias/f", Err("outside the roots")), ("@/root/f", f)]);
}

#[test]
fn a_root_is_the_directory_that_has_its_name_now() {
    let sandbox = Sandbox::new(&[Write("../second/f", b"old"), Rename("../second", "../moved")]);
    check(&sandbox, json!({}), &[("@/second/f", Err("can no longer be opened")), ("f", Ok("@/root/f"))]);
    sandbox.apply(&[Link("../second", "outside")]);
    assert_rejected(sandbox.snapshot("@/second/secret"), "can no longer be opened");
    sandbox.apply(&[Remove("../second"), Write("../second/f", b"new")]);
    assert_eq!(sandbox.snapshot("@/second/f").unwrap()["content"]["text"], "new");
}

#[test]
fn mcp_paths_resolve_as_that_server_does() {
    let mut sandbox = linked_world();
    sandbox.files.home = Some(sandbox.at("d"));
    let cases = [
        ("", Ok("@/root")),
        ("chain", Ok("@/root/f")),
        ("deep/../f", Ok("@/root/f")),
        ("new/../f/", Ok("@/root/f")),
        ("out/../f", Ok("@/root/f")),
        ("absolute/x/y", Ok("@/root/d/x/y")),
        ("dangling", Ok("@/root/d/new")),
        ("~", Ok("@/root/d")),
        ("~//../f", Ok("@/root/f")),
        ("~x", Ok("@/root/~x")),
        ("'f' ", Ok("@/root/'f' ")),
        ("a\\b", Ok("@/root/a\\b")),
        ("../second ", Err("space or quote")),
        ("C:\\f", Err("Windows path")),
        ("out/secret", Err("outside the roots")),
        ("../outside/secret", Err("outside the roots")),
    ];
    check(&sandbox, json!({ "resolve": "mcp-filesystem" }), &cases);
    sandbox.files.home = None;
    check(&sandbox, json!({ "resolve": "mcp-filesystem" }), &[("~/f", Err("HOME"))]);
}

#[test]
fn mcp_tries_a_relative_path_against_each_root() {
    let mut sandbox = linked_world();
    sandbox.files = Files::new([sandbox.base.join("second"), sandbox.at("d/e"), sandbox.at("d")]).unwrap();
    check(&sandbox, json!({ "resolve": "mcp-filesystem" }), &[("x", Ok("@/second/x")), ("../x", Ok("@/root/d/x"))]);
}

/// Other systems may take two Unicode forms for one name.
#[cfg(target_os = "linux")]
#[test]
fn mcp_takes_a_missing_name_for_its_one_unicode_twin() {
    const NFC: &str = "caf\u{e9}";
    const NFD: &str = "cafe\u{301}";
    let sandbox = Sandbox::new(&[Mkdir(NFD), Write("\u{212a}", b""), Write("\u{212b}", b""), Write("A\u{30a}", b"")]);
    let asked = format!("{NFC}/{NFC}");
    let twin = format!("@/root/{NFD}/{NFC}");
    let cases = [
        (asked.as_str(), Ok(twin.as_str())),
        ("K", Ok("@/root/\u{212a}")),
        ("\u{212b}", Ok("@/root/\u{212b}")),
        ("\u{c5}", Err("ambiguous")),
    ];
    check(&sandbox, json!({ "resolve": "mcp-filesystem" }), &cases);
    check(&sandbox, json!({}), &[("K", Ok("@/root/K"))]);
}
