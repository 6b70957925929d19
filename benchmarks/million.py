"""One scope of a million notes, on the exact index.

To be built in minutes, its rows are inserted in bulk. Each note is one real sentence with that sentence's real vector,
which is shifted a little so that no two are equal. It has no links, facts or passages.
"""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from amem import AgenticMemory
from amem.storage.rows import NoteRow, VectorRow
from benchmarks.workload import (
    NOTES_PER_SESSION,
    Results,
    Workload,
    against,
    embedding_ms,
    in_a_new_process,
    median_ms,
    resident_megabytes,
    save_indexes,
    seconds,
    steady_ms,
)

NOTES = 1_000_000
_NOTES_PER_WRITE = 10_000
_NOTES_PER_DAY = 10 * NOTES_PER_SESSION
_SHIFT = 0.01
_LAST_DAY = datetime(2024, 1, 1, tzinfo=UTC)


def build(load: Workload, notes: int) -> Path:
    folder = load.kept(f"bulk-{notes}")
    if folder.exists():
        return folder
    texts, vectors = list(load.filler.vectors), np.stack(list(load.filler.vectors.values()))
    rng, partial = np.random.default_rng(0), folder.with_suffix(".partial")
    with AgenticMemory(partial, embedder=load.filler, worker=False) as memory:
        memory.scope("bench").erase()
        memory.scope("another").add(texts[0])  # so that the store records its embedder
        for start in range(0, notes, _NOTES_PER_WRITE):
            chosen = rng.integers(len(texts), size=min(_NOTES_PER_WRITE, notes - start))
            shifted = vectors[chosen] + _SHIFT * (rng.random(vectors[chosen].shape, np.float32) - 0.5)
            shifted /= np.linalg.norm(shifted, axis=1, keepdims=True)
            with memory._engine.db.write("bench") as data:
                rows = [_note(texts[each], data.next_seq(), notes - start - n) for n, each in enumerate(chosen)]
                data.notes.insert(rows)
                data.vectors.insert(
                    VectorRow(id=row.id, version=0, dimensions=len(vector), data=vector.astype("<f4").tobytes())
                    for row, vector in zip(rows, shifted, strict=True)
                )
    partial.rename(folder)
    return folder


def _note(text: str, seq: int, from_the_end: int) -> NoteRow:
    at = _LAST_DAY - timedelta(days=from_the_end // _NOTES_PER_DAY)
    # Ids that rise spare the build an index page at random for each row.
    id = f"{seq:012x}{secrets.token_hex(2)}"
    speaker, thread = ("Ada", "Bo")[seq % 2], f"session {from_the_end // NOTES_PER_SESSION}"
    return NoteRow(id=id, seq=seq, content=text, at=at, stored_at=at, speaker=speaker, thread=thread)


def million(load: Workload, scratch: Path) -> Results:
    store = in_a_new_process(build, load, NOTES)
    baseline = embedding_ms(load.queries(20, 70))
    yield "a million notes: the store", f"{sum(file.stat().st_size for file in store.iterdir()) / 2**30:.1f} GB"
    with AgenticMemory(store, worker=False) as memory, memory._engine.db.write("bench") as data:
        data.saved_indexes.delete()
    reading = seconds(lambda: in_a_new_process(save_indexes, store))
    yield "a million notes: reading them all and saving the indexes, once", f"{reading:.0f} s"
    before = resident_megabytes()
    with AgenticMemory(store) as memory:
        scope = memory.scope("bench")
        first = median_ms(scope.recall, load.queries(0, 1))
        steady = steady_ms(scope.recall, load, 50)
        yield "a million notes: recall, against embedding the query", against(steady, baseline)
        yield "a million notes: first recall of a process, against a steady one", against(first, steady)
        yield "a million notes: memory above the model", f"{resident_megabytes() - before:.0f} MB"
