//! Keys, bundles and checkpoints, judged by the files, by `openssl` and by a reader in Python.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use belay::store::{Digest, Page};
use belay::{BundleStatement, BundleVerification, Check, Checkpoint, Error, SigningKey};
use sqlx::Connection as _;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use tempfile::{TempDir, tempdir};

use crate::fixture::forging::{in_format_1, in_format_2, rehash};
use crate::fixture::*;
use crate::ledger::eventful;
use crate::sqlite::{open, work};

fn key() -> SigningKey {
    SigningKey::from_seed([1; 32])
}

async fn export(rig: &Rig, path: &Path) -> Result<BundleStatement, Error> {
    rig.operator.export(rig.session.id(), &key(), path, |_| {}).await
}

fn verify(path: &Path) -> BundleVerification {
    belay::verify_bundle_file(path, Some(key().public_key()), |_| {}).unwrap()
}

fn scratch(name: &str) -> (TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    let path = folder.path().join(name);
    (folder, path)
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

fn run(folder: &TempDir, line: &str) -> String {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Awkward values, a person, and more events and bytes than fit one page or one part.
async fn awkward() -> Rig {
    let mut rig = Rig::new().await;
    rig.session = rig.governor.start(Principal::new("añá").unwrap().on_behalf_of("dana").unwrap()).await.unwrap();
    rig.run(set("floats", json!([1.0, 1e16, 1e15, 1e-5, -0.0, 0.1 + 0.2, f64::MAX, 5e-324]))).await;
    rig.run(set("integers", json!([u64::MAX, i64::MIN, 9_007_199_254_740_993_u64]))).await;
    rig.run(set("text", json!({ "\u{ffff}": "a\0\u{1f}\u{7f}\"\\", "\u{10000}": "é\u{2028}😀\\", "blob": {} }))).await;
    rig.run(set("deep", (0..120).fold(json!(1), |inner, _| json!([inner])))).await;
    rig.run(set("large", "x".repeat(600_000))).await;
    for _ in 0..180 {
        rig.run(get("colour")).await;
    }
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    rig
}

#[tokio::test(start_paused = true)]
async fn an_independent_reader_accepts_our_bundles_and_openssl_our_keys() {
    for (rig, identity) in [(eventful().await, ("bot", None)), (awkward().await, ("añá", Some("dana")))] {
        let (folder, path) = scratch("bundle.json");
        let key = belay::create_signing_key(folder.path().join("key")).unwrap();
        let mut told = Vec::new();
        let signed = rig.operator.export(rig.session.id(), &key, &path, |events| told.push(events)).await.unwrap();
        assert_eq!((signed.initiated_by.as_deref().unwrap(), signed.on_behalf_of.as_deref()), identity);

        fs::write(folder.path().join("read.py"), include_str!("read_bundle.py")).unwrap();
        run(&folder, "openssl pkey -in key -pubout -out key.pem");
        let count = rig.events().await.len() as u64;
        assert_eq!(run(&folder, "python3 read.py bundle.json key.pem").trim(), count.to_string());
        assert_eq!((told.last(), told.len() > 1), (Some(&count), count > 512));

        let trusted = belay::load_public_key(folder.path().join("key.pub")).unwrap();
        let found = belay::verify_bundle_file(&path, Some(trusted), |_| {}).unwrap();
        assert!(found.is_authentic(), "{found}");
        let blobs = names(folder.path().join("bundle.json.blobs")).len() as u64;
        assert_eq!((found.statement, found.blobs_checked, found.blobs_missing), (signed, blobs, 0));
    }
}

#[test]
fn openssls_keys_load_or_say_why_not() {
    let (folder, path) = scratch("key");
    run(&folder, "openssl genpkey -algorithm ed25519 -out key");
    run(&folder, "openssl pkey -in key -pubout -out public");
    let key = belay::load_signing_key(&path).unwrap();
    assert_eq!(key.to_pem().unwrap().as_ref(), fs::read(&path).unwrap());
    assert_eq!(belay::load_public_key(folder.path().join("public")).unwrap(), key.public_key());
    for (line, says) in [
        ("pkey -in key -pubout", "public key"),
        ("pkey -in key -aes256 -passout pass:secret", "encrypted"),
        ("pkey -in key -outform DER", "DER"),
        ("genpkey -algorithm x25519", "not an Ed25519"),
    ] {
        run(&folder, &format!("openssl {line} -out other"));
        let error = belay::load_signing_key(folder.path().join("other")).unwrap_err().to_string();
        assert!(error.contains(says), "{line}: {error}");
    }
}

#[test]
fn a_key_is_private_and_replaces_nothing() {
    for taken in ["key", "key.pub"] {
        let (folder, path) = scratch("key");
        fs::write(folder.path().join(taken), "mine").unwrap();
        assert!(belay::create_signing_key(&path).unwrap_err().to_string().contains("exists"));
        assert_eq!(
            (names(&folder), fs::read(folder.path().join(taken)).unwrap()),
            (vec![taken.into()], b"mine".into())
        );
    }
    let (_folder, path) = scratch("key");
    belay::create_signing_key(&path).unwrap();
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);
}

#[tokio::test(start_paused = true)]
async fn a_missing_blob_is_counted_and_a_changed_one_fails() {
    let (rig, (folder, path)) = (eventful().await, scratch("b"));
    export(&rig, &path).await.unwrap();
    let blobs = names(folder.path().join("b.blobs"));
    assert!(blobs.len() > 1);
    for (gone, name) in blobs.iter().enumerate() {
        let blob = folder.path().join("b.blobs").join(name);
        fs::write(&blob, [fs::read(&blob).unwrap(), b" ".into()].concat()).unwrap();
        let failure = verify(&path).failure.unwrap();
        assert!(failure.stage == Check::Blobs && failure.detail.contains(name), "{failure}");
        fs::remove_file(&blob).unwrap();
        let found = verify(&path);
        assert_eq!((found.is_sound(), found.is_authentic(), found.blobs_missing), (true, false, gone as u64 + 1));
        assert!(found.to_string().starts_with("incomplete"), "{found}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_export_replaces_only_a_bundle_and_its_blobs() {
    let (folder, path) = scratch("b");
    export(&eventful().await, &path).await.unwrap();
    fs::write(folder.path().join("b.blobs/notes"), "mine").unwrap();
    let rig = Rig::new().await;
    export(&rig, &path).await.unwrap();
    assert_eq!((verify(&path).statement.event_count, names(folder.path().join("b.blobs")).len()), (2, 2));

    fs::write(&path, "a key").unwrap();
    assert!(export(&rig, &path).await.unwrap_err().to_string().contains("is not a bundle"));
    assert_eq!((fs::read(&path).unwrap(), names(&folder)), (b"a key".into(), vec!["b".into(), "b.blobs".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_session_that_does_not_verify_is_not_signed_and_leaves_no_file() {
    let (rig, (folder, path)) = (eventful().await, scratch("b"));
    let events = rig.events().await;
    let (mut cut, mut gap) = (in_format_2(events.clone()), events.clone());
    cut.events.pop();
    gap.retain(|event| event["type"] != "state_captured");
    let blob = Digest::from_hex(events[1]["payload"]["blob"]["digest"].as_str().unwrap()).unwrap();
    for (page, lost, says) in [
        (Some(cut), None, "tail was cut off"),
        (Some(in_format_2(gap)), None, "without its capture"),
        (Some(in_format_1(events, |event| format!("{event} "))), None, "not canonical"),
        (None, Some((blob, None)), "is missing"),
    ] {
        rig.store.switches().forged = page;
        rig.store.switches().forged_blob = lost;
        let error = export(&rig, &path).await.unwrap_err();
        assert!(error.code() == Code::LedgerIntegrityError && error.to_string().contains(says), "{says}: {error}");
    }
    let unknown = rig.operator.export(&"s_none".parse().unwrap(), &key(), &path, |_| {}).await;
    assert_eq!((unknown.unwrap_err().code(), names(&folder)), (Code::SessionNotFound, vec![]));
}

/// Replaces a session's rows with `page`, or with nothing.
async fn overwrite(db: &Path, session: &SessionId, page: Option<Page>) {
    let mut sql = SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(db)).await.unwrap();
    for delete in ["DELETE FROM commits WHERE session_id = ?", "DELETE FROM sessions WHERE id = ?"] {
        sqlx::query(delete).bind(session.as_str()).execute(&mut sql).await.unwrap();
    }
    if let Some(Page { head, events }) = page {
        let rows = sqlx::query("INSERT INTO commits VALUES (?, 1, ?)").bind(session.as_str());
        rows.bind(String::from_utf8(events.join(&b'\n')).unwrap()).execute(&mut sql).await.unwrap();
        let row = sqlx::query("INSERT INTO sessions VALUES (?, ?, ?, 0)").bind(session.as_str());
        row.bind(head.count as i64).bind(head.hash.as_bytes().as_slice()).execute(&mut sql).await.unwrap();
    }
    sql.close().await.unwrap();
}

#[tokio::test]
async fn a_checkpoint_shows_what_the_chain_cannot() {
    let (world, (folder, db)) = (World::default(), scratch("belay.db"));
    let (id, governor, file) = (work(&world, &db).await, open(&world, &db).await, folder.path().join("heads.json"));
    governor.start(agent()).await.unwrap();
    governor.operator(person()).checkpoint(&key(), &file).await.unwrap();
    let checkpoint = belay::load_checkpoint(&file, key().public_key()).unwrap();

    governor.start(agent()).await.unwrap();
    done(governor.resume(&id, agent()).await.unwrap().govern(set("later", 1)).await.unwrap());
    assert_eq!(governor.verify_with(Some(&checkpoint), |_| {}).await.unwrap().faults, []);

    let store = belay_sqlite::SqliteStore::open(&db).await.unwrap();
    let lines = store.events(&id, 0, 1_000).await.unwrap().events;
    let lines: Vec<_> = lines.into_iter().map(|line| String::from_utf8(line).unwrap()).collect();
    for (page, says) in [
        (Some(rehash(lines.iter().map(|line| line.replace("blue", "grey")).collect())), "rewritten"),
        (Some(rehash(lines[..1].into())), "ends here"),
        (None, "deleted"),
    ] {
        overwrite(&db, &id, page).await;
        assert_eq!(governor.verify().await.unwrap().faults, [], "{says}");
        let faults = governor.verify_with(Some(&checkpoint), |_| {}).await.unwrap().faults;
        assert_eq!((faults.len(), faults[0].check, &faults[0].session), (1, Check::Checkpoint, &id));
        assert!(faults[0].detail.contains(says), "{faults:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_holds_only_as_it_was_signed() {
    let (rig, (_folder, path)) = (Rig::new().await, scratch("heads.json"));
    let text = rig.operator.checkpoint(&key(), &path).await.unwrap().to_json();
    assert!(rig.operator.checkpoint(&key(), &path).await.unwrap_err().to_string().contains("exists"));
    let read =
        |text: &str| Checkpoint::read(text.as_bytes(), key().public_key()).map(drop).map_err(|error| error.code());
    let signed: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(read(&format!("\u{feff}{signed:#}").replace('\n', "\r\n")), Ok(()));
    for (place, value) in [
        ("/sessions", json!([])),
        ("/sessions/0/event_count", json!(2)),
        ("/sessions/0/session_id", json!("s_other")),
        ("/sessions/0/chain_head_hash", json!("0".repeat(64))),
        ("/signed_at", json!("2030-01-01T00:00:00Z")),
        ("/signature", json!("")),
    ] {
        let mut changed = signed.clone();
        *changed.pointer_mut(place).unwrap() = value;
        assert_eq!(read(&changed.to_string()), Err(Code::SignatureInvalid), "{place}");
    }
    let other = SigningKey::from_seed([2; 32]).public_key();
    assert_eq!(belay::load_checkpoint(&path, other).unwrap_err().code(), Code::SignatureInvalid);
    assert_eq!([read("{}"), read(&text[..99])], [Err(Code::InvalidRequest); 2]);
}
