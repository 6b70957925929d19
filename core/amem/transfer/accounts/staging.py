"""Holds a checked export until it is stored, on disk if it is large, and hands it back oldest first."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from amem.errors import StorageError
from amem.transfer.accounts.parts import Part

_BYTES_IN_MEMORY = 32 * 2**20
# Enough to be worth a transaction, and few enough that other writers hardly wait for it.
_ITEMS_PER_BATCH = 500
_BYTES_PER_BATCH = 2 * 2**20


class Staged:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 - `close` closes it
        #: For each scope, its parts' times, offsets and lengths.
        self._entries: dict[str, list[tuple[float, int, int]]] = defaultdict(list)

    @property
    def scopes(self) -> list[str]:
        return list(self._entries)

    def parts_of(self, scope: str) -> int:
        return len(self._entries[scope])

    def add(self, scope: str, part: Part) -> None:
        times = [message.at for message in part.messages[:1]] + [fact.at for fact in part.facts[:1]]
        began = times[0].timestamp() if times and times[0] else 0.0
        offset = self._file.tell()
        try:
            self._entries[scope].append((began, offset, self._file.write(pickle.dumps(part))))
        except OSError as error:
            raise StorageError(f"cannot hold the export in a temporary file: {error.strerror}; set TMPDIR") from None

    def batches(self, scope: str) -> Iterator[list[Part]]:
        """Exports list the newest first, and analysis takes what is stored later to update what came before."""
        batch: list[Part] = []
        items = size = 0
        for _, offset, length in sorted(self._entries[scope]):
            self._file.seek(offset)
            batch.append(pickle.loads(self._file.read(length)))
            items += batch[-1].size
            size += length
            if items >= _ITEMS_PER_BATCH or size >= _BYTES_PER_BATCH:
                yield batch
                batch, items, size = [], 0, 0
        if batch:
            yield batch

    def close(self) -> None:
        self._file.close()
