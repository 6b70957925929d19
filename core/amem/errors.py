"""Errors, grouped by what the caller can do next.

None derives from RuntimeError, which LlamaIndex's sync wrappers report as a nested event loop.
"""


class AmemError(Exception):
    """The base of every error that amem raises."""


class InvalidInputError(AmemError, ValueError):
    """The call was wrong, and nothing was written."""


class NotFoundError(AmemError, LookupError):
    """The scope holds no such note, block, document or page."""


class BudgetError(AmemError):
    """What must be in the prompt does not fit the token budget."""


class StorageError(AmemError):
    """The store could not be opened, read or written."""


class EmbedderError(AmemError):
    """The embedding model could not be loaded or gave no usable vectors."""


class EmbedderMismatchError(EmbedderError):
    """The store's vectors were made by another embedding model."""


class LLMError(AmemError):
    """The language model failed or gave an unusable reply.

    `retry_after` is the wait in seconds that the provider asked for. `permanent` marks a fault that waiting will not
    cure, such as a rejected key.
    """

    def __init__(self, message: str, *, retry_after: float | None = None, permanent: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.permanent = permanent


class MissingExtraError(AmemError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def naming(cls, extra: str, feature: str) -> "MissingExtraError":
        """The error for `feature`, with the command that installs `extra`."""
        return cls(
            f"{feature} needs the '{extra}' extra: run pip install \".[{extra}]\" in amem's checkout, "
            f"or add [{extra}] to the wheel or git URL that you installed"
        )
