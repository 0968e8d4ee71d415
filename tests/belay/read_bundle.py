"""Checks a bundle as docs/ledger.md describes it, with none of Belay's code.

Usage: read_bundle.py BUNDLE PUBLIC_KEY_PEM. Prints the number of events.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ENVELOPE = "at event_id hash initiated_by on_behalf_of payload prev_hash session_id set_hash step_seq type".split()


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def check(path: Path, key: Path) -> int:
    bundle: dict[str, Any] = json.loads(path.read_bytes())
    events: list[dict[str, Any]] = bundle.pop("events")
    head = "0" * 64
    for event in events:
        assert sorted(event) == ENVELOPE and event["prev_hash"] == head, event
        given = event.pop("hash")
        head = hashlib.sha256(canonical(event) + head.encode()).hexdigest()
        assert given == head, event

    summary = {name: events[0][name] for name in ("session_id", "initiated_by", "on_behalf_of")} | {
        "chain_head_hash": head,
        "event_count": len(events),
        "policy_hash": events[0]["payload"]["policy_hash"],
        "set_hash": events[-1]["set_hash"],
        "signed_at": bundle["signed_at"],
    }
    message, signature = path.with_suffix(".message"), path.with_suffix(".signature")
    message.write_bytes(canonical(summary))
    signature.write_bytes(bytes.fromhex(bundle.pop("signature")))
    der = subprocess.check_output(["openssl", "pkey", "-pubin", "-in", key, "-outform", "DER"])
    assert bundle == summary | {"schema_version": "1", "public_key": der[-32:].hex()}, bundle
    subprocess.check_output(
        ["openssl", "pkeyutl", "-verify", "-pubin", "-inkey", key, "-rawin", "-in", message, "-sigfile", signature]
    )
    return len(events)


if __name__ == "__main__":
    print(check(Path(sys.argv[1]), Path(sys.argv[2])))
