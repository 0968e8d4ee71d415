"""Times agent-saga on the workload of `cargo bench --bench overhead`, and prints the medians as JSON.

    python rival.py FOLDER    # its logs are written under FOLDER

It gets its cheapest routes: the default gate, a tool that is a coroutine, and in memory the kind of step that
never waits for the log. The clock stops once the log has taken every record, since Belay's does too.
"""

from __future__ import annotations

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from agent_saga import ActionSemantics, AsyncWAL, Compensation, SagaContext


async def kv_set(key: str, value: int) -> dict[str, str]:
    return {"key": key}


def undo_of(result: dict[str, str]) -> Compensation:
    return Compensation(fn=kv_set, handler="kv_set", kwargs={"key": result["key"], "value": 0})


async def work(saga: SagaContext, semantics: ActionSemantics, numbers: range) -> None:
    for number in numbers:
        await saga.execute("kv_set", semantics, kv_set, {"key": f"k{number}", "value": number}, undo_of)


async def nanoseconds_a_call(file: Path | None, sessions: int, calls: int, rounds: int) -> float:
    """Returns the median of the rounds' means. All sessions share one log, which lets them share its syncs."""
    semantics = ActionSemantics.REVERSIBLE if file is None else ActionSemantics.COMPENSABLE
    log = AsyncWAL(file)
    await log.start()
    means = []
    for _ in range(rounds):
        sagas = [SagaContext(wal=log) for _ in range(sessions)]
        began = time.perf_counter_ns()
        await asyncio.gather(*(work(it, semantics, range(at * calls, (at + 1) * calls)) for at, it in enumerate(sagas)))
        await log.barrier()
        means.append((time.perf_counter_ns() - began) / (sessions * calls))
    await log.close()
    if file is not None and file.read_bytes().count(b'"STEP_COMMITTED"') != rounds * sessions * calls:
        raise RuntimeError(f"{file} does not hold every step that was timed")
    return statistics.median(means)


async def measure(folder: Path) -> dict[str, float]:
    return {
        "memory_ns": await nanoseconds_a_call(None, sessions=1, calls=250, rounds=41),
        "disk_ns": await nanoseconds_a_call(folder / "one.wal", sessions=1, calls=50, rounds=41),
        "disk_256_per_s": 1e9 / await nanoseconds_a_call(folder / "many.wal", sessions=256, calls=8, rounds=41),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        print(json.dumps(asyncio.run(measure(Path(scratch)))))
