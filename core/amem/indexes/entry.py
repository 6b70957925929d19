"""One scope's indexes, and whether they are worth saving."""

import threading
from dataclasses import dataclass, field

from amem.indexes import saving
from amem.indexes.catalog import Catalog
from amem.indexes.chroma import ChromaIndex
from amem.indexes.exact import ExactIndex
from amem.indexes.facts import FactIndex
from amem.indexes.parts import Parts, nested, within
from amem.storage.scoped import ScopeData

# A smaller scope is read afresh in the time of a few recalls.
FEWEST_TEXTS_TO_SAVE = 300
# Saving costs in proportion to the scope, so a new process may be left to read this many texts, or this share.
_UNSAVED_TEXTS = 50
_UNSAVED_SHARE = 0.005


@dataclass(frozen=True)
class Progress:
    texts_read: int = 0
    losses: int = 0


@dataclass
class Entry:
    catalog: Catalog = field(default_factory=Catalog)
    identity: tuple[int, int] = (0, 0)
    exact: ExactIndex = field(default_factory=ExactIndex)
    chroma: ChromaIndex | None = None
    facts: FactIndex = field(default_factory=FactIndex)
    lock: threading.Lock = field(default_factory=threading.Lock)
    #: Held by the one thread that saves it, before `lock`.
    saving: threading.Lock = field(default_factory=threading.Lock)
    bytes: int = 0
    #: When it was last saved or restored.
    saved_at: Progress | None = None

    @property
    def texts(self) -> int:
        return len(self.catalog.rows) + len(self.facts.positions)

    @property
    def progress(self) -> Progress:
        return Progress(self.catalog.texts_read + self.facts.texts_read, self.catalog.losses)

    @property
    def is_worth_saving(self) -> bool:
        if self.texts < FEWEST_TEXTS_TO_SAVE:
            return False
        if self.saved_at is None or self.saved_at.losses != self.progress.losses:
            return True
        return self.progress.texts_read - self.saved_at.texts_read >= max(_UNSAVED_TEXTS, _UNSAVED_SHARE * self.texts)

    def start_afresh(self, data: ScopeData) -> None:
        """From what was saved, if anything."""
        self.catalog, self.facts, self.exact, self.chroma = Catalog(), FactIndex(), ExactIndex(), None
        self.saved_at = None
        if parts := saving.read(data):
            self.catalog = Catalog.restored(within("catalog", parts))
            self.facts = FactIndex.restored(within("facts", parts))
            self.saved_at = Progress()

    def saved(self) -> Parts:
        return nested("catalog", self.catalog.saved()) | nested("facts", self.facts.saved())
