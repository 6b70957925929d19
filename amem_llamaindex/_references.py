"""References that always pickle.

When a LlamaIndex component is pickled, each field that fails is deleted from the copy and from the live object.
"""

import pickle
import threading
import uuid
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NoReturn, Self, TypeVar

from amem import InvalidInputError

T = TypeVar("T")

_lock = threading.Lock()
_pickled: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class Reference(Generic[T]):
    """Unpickles as the very same object while this process still has it, and otherwise by its recipe.

    The recipe runs at first use: an error while unpickling would be hidden by the workflow's serializer.
    """

    def __init__(self, target: T | None, recipe: Callable[[], T], token: str | None = None) -> None:
        self._target = _pickled.get(token) if token else target
        self._recipe = recipe

    @classmethod
    def to(cls, target: T, what: str) -> Self:
        """A reference whose recipe is the object's own pickle, if it has one."""
        return cls(target, partial(_same, target) if can_pickle(target) else partial(refuse, what))

    def get(self) -> T:
        if self._target is None:
            self._target = self._recipe()
        return self._target

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        token = None
        if self._target is not None:
            with _lock:
                token = next((key for key, each in _pickled.items() if each is self._target), uuid.uuid4().hex)
                try:
                    _pickled[token] = self._target
                except TypeError:  # it takes no weak reference
                    token = None
        return Reference, (None, self._recipe, token)


def can_pickle(value: object) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return True


def refuse(what: str) -> NoReturn:
    raise InvalidInputError(
        f"this memory was unpickled, and a pickle cannot hold {what}. Open the memory again, and in a restored "
        'workflow run: await ctx.store.set("memory", memory)'
    )


def _same(target: T) -> T:
    return target
