"""The form in which an index is saved: named runs of bytes, each an array's contents or JSON."""

import json
from typing import Any, TypeAlias

Parts: TypeAlias = dict[str, bytes]


def to_json(value: Any) -> bytes:
    """`json.loads` reads it back."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")


def nested(name: str, parts: Parts) -> Parts:
    return {f"{name}.{inner}": data for inner, data in parts.items()}


def within(name: str, parts: Parts) -> Parts:
    """Undoes `nested`."""
    prefix = f"{name}."
    return {full.removeprefix(prefix): data for full, data in parts.items() if full.startswith(prefix)}
