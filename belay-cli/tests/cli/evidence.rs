//! `keygen`, `verify-export`, `verify-evidence` and `checkpoint`.

use std::fs;
use std::process::Command;

use crate::fixture::Desk;

/// One session with one change, and two keys.
fn worked() -> Desk {
    let desk = Desk::wrapped();
    desk.host().put("plan", "periwinkle");
    desk.belay("keygen key").expect(0);
    desk.belay("keygen other --json").expect(0);
    desk
}

fn edit_ledger(desk: &Desk, sql: &str) {
    let script = "import sqlite3, sys; sqlite3.connect('belay.db').executescript(sys.argv[1])";
    assert!(Command::new("python3").args(["-c", script, sql]).current_dir(desk.path("")).status().unwrap().success());
}

#[test]
fn a_bundle_is_verified_refuted_or_refused() {
    let desk = worked();
    desk.belay("verify-export last --key key -o good.json").expect(0);
    let trusted = desk.belay("verify-evidence good.json --pubkey key.pub").expect(0);
    assert!(trusted.out.contains("by agent for dana") && trusted.out.contains("signed by the trusted key"));
    let alone = desk.belay("verify-evidence good.json").expect(1);
    assert!(alone.out.contains("only agrees with itself") && alone.err.contains("--pubkey"), "{}", alone.out);
    assert_eq!(
        desk.belay("verify-evidence good.json --json --allow-unknown-signer").expect(0).json()["authentic"],
        false
    );
    desk.belay("verify-evidence good.json --allow-missing-blobs").expect(1);
    assert!(desk.belay("verify-evidence good.json --pubkey other.pub").expect(1).out.contains("signature: FAILED"));

    let good = fs::read_to_string(desk.path("good.json")).unwrap();
    desk.write("copy.json", &good);
    let bare = desk.belay("verify-evidence copy.json --pubkey key.pub").expect(1);
    assert!(bare.out.contains("0 OK, 1 missing") && bare.err.contains("copy.json.blobs"), "{}", bare.err);
    let allowed =
        desk.belay("verify-evidence copy.json --pubkey key.pub --allow-missing-blobs --json").expect(0).json();
    assert!(allowed["sound"] == true && allowed["authentic"] == false, "{allowed}");
    desk.belay("verify-evidence copy.json --allow-unknown-signer").expect(1);
    desk.write("copy.json", good.replace("periwinkle", "grey"));
    desk.belay("verify-evidence copy.json --allow-unknown-signer --allow-missing-blobs").expect(1);
    assert_eq!(desk.belay("verify-evidence copy.json --json").expect(1).json()["failure"]["stage"], "chain");
    desk.write("copy.json", &good[..good.len() / 2]);
    for (line, says) in [
        ("verify-evidence copy.json", "cut off"),
        ("verify-evidence none.json", "cannot be read"),
        ("verify-evidence good.json --pubkey key", "private key"),
        ("verify-export last --key key.pub -o new.json", "public key"),
        ("verify-export last --key key -o belay.db", "not a bundle"),
        ("verify-export last --key key -o none/new.json", "cannot be written"),
        ("keygen key", "exists"),
    ] {
        assert!(desk.belay(line).expect(2).err.contains(says), "{line}");
    }
}

#[test]
fn an_edited_session_is_not_exported() {
    let desk = worked();
    let id = desk.belay("verify-export last --key key -o good.json --json").expect(0).json()["statement"]["session_id"]
        .take();
    edit_ledger(&desk, "UPDATE commits SET lines = replace(lines, 'periwinkle', 'grey')");
    for session in ["last", id.as_str().unwrap()] {
        desk.belay(&format!("verify-export {session} --key key -o bad.json")).expect(1);
    }
    assert!(!desk.path("bad.json").exists() && !desk.path("bad.json.blobs").exists());
}

#[test]
fn a_checkpoint_shows_an_emptied_ledger() {
    let desk = worked();
    desk.belay("checkpoint --key key -o heads.json").expect(0);
    let verify = "verify belay.db --checkpoint heads.json --pubkey key.pub";
    assert!(desk.belay(verify).expect(0).out.contains("checkpoint: OK"));
    desk.belay("verify --checkpoint heads.json --pubkey other.pub").expect(1);
    desk.belay("verify --checkpoint heads.json").expect(2);
    desk.belay("verify --checkpoint notes.json --pubkey key.pub").expect(2);

    edit_ledger(&desk, "DELETE FROM commits; DELETE FROM sessions");
    assert!(desk.belay("verify").expect(0).out.contains("without a checkpoint, a session that was deleted"));
    assert!(desk.belay("verify --json").expect(0).json()["blind_spot"].is_string());
    assert!(desk.belay(&format!("{verify} --json")).expect(1).json()["blind_spot"].is_null());
    assert!(desk.belay(verify).expect(1).out.contains("it was deleted"));
}
