"""The memory tools as a model sees them. No tool takes a scope: the caller binds that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator


def _open_schema(schema: dict[str, Any]) -> None:
    """Gemini refuses this keyword. An unknown argument is still an error when the tool runs."""
    del schema["additionalProperties"]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, json_schema_extra=_open_schema)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        """Models write null for what they mean to leave out."""
        return (
            {key: value for key, value in given.items() if value is not None} if isinstance(given, Mapping) else given
        )


class CoreMemoryAppend(Arguments):
    """Add a line to a core memory block, which you see in every conversation with this user."""

    block: str = Field(description="The block's name, such as 'user'. It is created if new.")
    text: str


class CoreMemoryReplace(Arguments):
    """Replace exact text in a core memory block. Empty new text deletes it."""

    block: str
    old: str
    new: str


class ConversationSearch(Arguments):
    """Search all past messages by their words, their date, or both. Newest first."""

    query: str = Field("", description="Words that the message must contain.")
    since: str = Field("", description="First day, as YYYY-MM-DD.")
    until: str = Field("", description="Last day, as YYYY-MM-DD.")
    page: int = Field(1, ge=1)


class MemoryInsert(Arguments):
    """Save a fact to long-term memory. Write it so that it makes sense alone."""

    text: str


class MemorySearch(Arguments):
    """Search long-term memory by meaning and words. Search again with what you find to follow a chain of facts."""

    query: str
    page: int = Field(1, ge=1)


class MemoryOpen(Arguments):
    """Read a note in full, with the notes that it links to."""

    id: str = Field(description="A note's id from memory_search.")
    page: int = Field(1, ge=1)


class DocumentRead(Arguments):
    """Read a page of a stored document. Without a number, list its pages' gists; without a key, list the documents."""

    key: str = ""
    number: int = Field(0, ge=0, description="The number of the document's page.")
    page: int = Field(1, ge=1, description="Which part of a long result.")


class MemoryForget(Arguments):
    """Permanently forget one note, or everything that contains a phrase. Use it only when the user asks."""

    id: str = ""
    phrase: str = ""


ARGUMENTS: dict[str, type[Arguments]] = {
    "core_memory_append": CoreMemoryAppend,
    "core_memory_replace": CoreMemoryReplace,
    "conversation_search": ConversationSearch,
    "memory_insert": MemoryInsert,
    "memory_search": MemorySearch,
    "memory_open": MemoryOpen,
    "document_read": DocumentRead,
    "memory_forget": MemoryForget,
}
TOOL_NAMES = frozenset(ARGUMENTS)
READING_TOOLS = frozenset({"conversation_search", "memory_search", "memory_open", "document_read"})


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    #: The arguments as a pydantic model, for frameworks that want one.
    arguments: type[BaseModel]

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments as a JSON schema."""
        schema = self.arguments.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            del part["title"]
        del schema["description"]
        return schema

    def to_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


def tool_specs(*, forget: bool = False) -> list[ToolSpec]:
    """The memory tools. The one that forgets is included only on request."""
    return [
        ToolSpec(name, arguments.__doc__ or "", arguments)
        for name, arguments in ARGUMENTS.items()
        if forget or arguments is not MemoryForget
    ]
