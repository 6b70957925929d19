"""Whether a model call failed, and who is at fault. An error's text may quote a prompt or a key, and is never kept."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

from amem._support.ports import CutOffReply
from amem.errors import LLMError
from amem.text.speech import without_thinking
from amem.text.tokens import count_tokens

TEXT_REFUSED = "the provider refused this text"
_LONGEST_RETRY_AFTER = 3600.0
_WRAPPERS_LOOKED_THROUGH = 5
_OVERLOADED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE, 529)  # the last is Anthropic's
_ABOUT_THE_INPUT = re.compile(r"(?i)flagged|moderation|guardrail")


class UnusableReplyError(Exception):
    """A fault that amem found in an endpoint's answer, so that its message is safe to keep."""


class OutageError(LLMError):
    """The provider is down, overloaded or refuses the account. The prompt is not at fault."""


class UnexplainedError(LLMError):
    """The call failed in a way that an outage or the prompt could both cause, such as a time-out."""


def usable_answer(reply: str, schema: Mapping[str, Any] | None, max_tokens: int | None) -> str:
    """The reply without a reasoning model's thinking. Cut-off JSON passes, since its whole items can be used."""
    if isinstance(reply, CutOffReply) and not schema and not is_long_enough(reply, max_tokens):
        raise LLMError("the provider cut the reply off; if the model has a limit of tokens, raise it")
    answer = without_thinking(reply).strip()
    if not answer:
        raise LLMError("the model's reply was empty")
    return answer


def is_long_enough(cut_off: str, max_tokens: int | None) -> bool:
    """Whether a cut-off reply reached half of `max_tokens`. Callers allow twice what they keep, so that suffices."""
    return max_tokens is not None and count_tokens(without_thinking(cut_off)) >= max_tokens / 2


def explained(error: BaseException) -> LLMError:
    name = str(error) if isinstance(error, UnusableReplyError) else type(error).__name__
    message = f"the model call failed: {name}"
    if isinstance(error, LLMError):
        kind = OutageError if error.permanent or error.retry_after else UnexplainedError
        return kind(message, retry_after=error.retry_after, permanent=error.permanent)
    cause = _with_status(error)
    status, retry_after = _status(cause), _retry_after(cause)
    if status is None:
        return OutageError(message, retry_after=retry_after) if retry_after else UnexplainedError(message)
    message += f" (HTTP {status})"
    if _is_out_of_credit(status, _body(cause)):
        return OutageError(f"{message}; the account has no credit left", permanent=True)
    if status == HTTPStatus.FORBIDDEN and _ABOUT_THE_INPUT.search(f"{cause} {_body(cause)}"):  # OpenRouter's moderation
        return LLMError(f"{message}; {TEXT_REFUSED}")
    if _is_key_refused(status, _body(cause)):
        return OutageError(f"{message}; check the key", permanent=True)
    if retry_after or status in _OVERLOADED:
        return OutageError(message, retry_after=retry_after)
    # Even a 400 need not be about the prompt: providers and proxies also give it for a spent budget or a retired model.
    return UnexplainedError(message)


def _with_status(error: BaseException) -> BaseException:
    """The first error with an HTTP status in the chain of causes, or else `error`. Frameworks wrap clients' errors."""
    cause = error
    for _ in range(_WRAPPERS_LOOKED_THROUGH):
        if _status(cause) is not None:
            return cause
        cause = cause.__cause__ or cause
    return error


def _status(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    status = status or _botocore_metadata(error).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def _botocore_metadata(error: BaseException) -> Mapping[str, Any]:
    """The `ResponseMetadata` of an error from Bedrock's client, which keeps the response as a dict."""
    response = getattr(error, "response", None)
    metadata = response.get("ResponseMetadata") if isinstance(response, Mapping) else None
    return metadata if isinstance(metadata, Mapping) else {}


def _body(error: BaseException) -> Mapping[str, Any]:
    """The "error" object of the response. Google's client keeps the response's JSON as `details`."""
    body = getattr(error, "body", None) or getattr(error, "details", None)
    if isinstance(body, Mapping):
        body = body.get("error", body)
    return body if isinstance(body, Mapping) else {}


def _google_detail(body: Mapping[str, Any], name: str) -> Any:
    details = body.get("details")
    if not isinstance(details, list):
        return None
    return next((detail[name] for detail in details if isinstance(detail, Mapping) and name in detail), None)


def _is_out_of_credit(status: int, body: Mapping[str, Any]) -> bool:
    return (
        status == HTTPStatus.PAYMENT_REQUIRED
        or "insufficient_quota" in (body.get("code"), body.get("type"))  # OpenAI, as a 429
        or str(body.get("message")).startswith("Your credit balance is too low")  # Anthropic, as a 400
    )


def _is_key_refused(status: int, body: Mapping[str, Any]) -> bool:
    is_refused_by_gemini = _google_detail(body, "reason") == "API_KEY_INVALID"  # as a 400
    return is_refused_by_gemini or status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def _retry_after(error: BaseException) -> float | None:
    with suppress(ValueError):
        return min(max(_asked_seconds(error), 0.0), _LONGEST_RETRY_AFTER)
    return None


def _asked_seconds(error: BaseException) -> float:
    """The seconds that the provider asked to wait before a retry. Raises ValueError if it named none."""
    given = getattr(getattr(error, "response", None), "headers", None) or _botocore_metadata(error).get("HTTPHeaders")
    headers = {str(name).lower(): str(value) for name, value in given.items()} if isinstance(given, Mapping) else {}
    if headers.get("retry-after-ms", "")[:1].isdigit():
        return float(headers["retry-after-ms"]) / 1000
    wait = headers.get("retry-after") or str(_google_detail(_body(error), "retryDelay")).removesuffix("s")
    if wait[:1].isdigit():
        return float(wait)
    return parsedate_to_datetime(wait).timestamp() - time.time()
