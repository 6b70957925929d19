"""Which conversation a `Thread` stands for, and where its transcript is."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from amem.conversation.temporary import TemporaryChat
from amem.storage.database import Database
from amem.storage.rows import digest


@dataclass(frozen=True)
class Delegation:
    #: The thread of the conversation with the user.
    parent: str
    agent: str


@dataclass(frozen=True, kw_only=True, repr=False)
class Address:
    scope: str
    thread: str
    #: Holds the scope's notes and blocks, also for a temporary chat.
    store: Database
    temporary: TemporaryChat | None
    #: Set for a sub-agent's thread.
    delegation: Delegation | None

    @cached_property
    def key(self) -> str:
        """By which stored rows name the thread."""
        return digest(self.thread)

    @property
    def parent(self) -> str:
        """The thread of the conversation with the user, which may be this one."""
        return self.delegation.parent if self.delegation else self.thread

    @property
    def is_stored(self) -> bool:
        return self.temporary is None

    @property
    def transcript(self) -> Database:
        return self.store if self.temporary is None else self.temporary.transcript

    @property
    def identity(self) -> Hashable:
        """By which this process keeps the thread's latest prompt and recall."""
        return self.scope, self.thread, self.is_stored
