"""Loopback mocks of providers' chat APIs. Each answers 400 where the provider's documentation says that it does.

A mock plays `script`: each entry is a reply's text, or a (tool, arguments) pair to call.
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

from amem.text.tokens import count_tokens


class Refused(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise Refused(rule)


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def hashed(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def events(*items):
    lines = []
    for item in items:
        if "type" in item:
            lines.append(f"event: {item['type']}")
        lines += [f"data: {json.dumps(item)}", ""]
    return "text/event-stream", "\n".join(lines) + "\n"


def whole(body):
    return "application/json", json.dumps(body)


class Mock:
    refusal_status = 400

    def __init__(self):
        self.script, self.requests, self.refusals = [], [], []
        self.numbers = count(1)
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                mock.requests.append(request)
                try:
                    mock.check(request)
                    step = mock.script.pop(0) if mock.script else "OK."
                    status, (kind, body) = 200, mock.reply(request, step, self.path)
                except Refused as refusal:
                    mock.refusals.append(str(refusal))
                    error = {"type": "invalid_request_error", "code": 400, "message": str(refusal)}
                    status, (kind, body) = (
                        mock.refusal_status,
                        whole({"type": "error", "error": error, "message": str(refusal)}),
                    )
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body.encode())))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *arguments):
                """Keeps stderr quiet."""

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def prompt(self):
        return json.dumps(self.requests[-1], ensure_ascii=False)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class OpenAI(Mock):
    """Chat Completions."""

    def check(self, request):
        for tool in request.get("tools") or []:
            require(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]), "a tool's name is invalid")
            require(len(tool["function"].get("description", "")) <= 1024, "a tool's description is too long")
            require(tool["function"]["parameters"]["type"] == "object", "a tool's schema must be an object")
        waiting = []
        for message in request["messages"]:
            require(re.fullmatch(r"[^\s<|\\/>]+", message.get("name", "x")), "a message's name is invalid")
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a tool message must answer a call just before it")
                waiting.remove(message["tool_call_id"])
            else:
                require(not waiting, "each call must be followed by its result")
                waiting = [call["id"] for call in message.get("tool_calls") or []]
        require(not waiting, "each call must be followed by its result")

    def reply(self, request, step, path):
        message = {"role": "assistant", "content": step}
        if not isinstance(step, str):
            function = {"name": step[0], "arguments": json.dumps(step[1])}
            call = {"index": 0, "id": f"call_{next(self.numbers)}", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        choice = {"index": 0, "finish_reason": "stop" if isinstance(step, str) else "tool_calls"}
        body = {"id": f"chat_{next(self.numbers)}", "model": request["model"], "created": 0}
        if request.get("stream"):
            return events(body | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]})
        return whole(body | {"object": "chat.completion", "choices": [choice | {"message": message}]})


class Responses(Mock):
    """OpenAI's Responses. The server keeps each prompt, and puts it before one that names its response."""

    def __init__(self):
        super().__init__()
        #: By response, all that the model read.
        self.read = {}

    def check(self, request):
        require(request.get("previous_response_id") in (None, *self.read), "the previous response is unknown")

    def reply(self, request, step, path):
        number = next(self.numbers)
        self.read[f"resp_{number}"] = self.read.get(request.get("previous_response_id"), "") + json.dumps(
            request["input"]
        )
        content = [{"type": "output_text", "text": step, "annotations": []}]
        said = {
            "type": "message",
            "id": f"msg_{number}",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
        return whole(
            {"id": f"resp_{number}", "object": "response", "created_at": 0, "model": "gpt-4.1", "output": [said]}
        )


class Ollama(Mock):
    """The server checks little. These are the rules of strict chat templates, such as Mistral's and Gemma's."""

    def check(self, request):
        messages = request["messages"]
        roles = [message["role"] for message in messages]
        spoken = [role for role in roles if role != "system"]
        require(roles[len(roles) - len(spoken) :] == spoken, "system messages must come first")
        require(len(roles) - len(spoken) <= 1, "there is one system message at most")
        require(
            all(role != next_role or role == "tool" for role, next_role in pairwise(spoken)), "roles must alternate"
        )
        require(spoken[0] == "user" and spoken[-1] != "assistant", "the user speaks first, and the model is next")
        for before, message in pairwise(messages):
            is_due = bool(before.get("tool_calls"))
            require(not is_due or message["role"] == "tool", "a call must be followed by its result")
            require(message["role"] != "tool" or is_due or before["role"] == "tool", "a result must follow its call")
        calls = [call for message in messages for call in message.get("tool_calls") or []]
        require(all(isinstance(call["function"]["arguments"], dict) for call in calls), "arguments must be an object")

    def reply(self, request, step, path):
        message = {"role": "assistant", "content": step, "thinking": "Let me see."}
        if not isinstance(step, str):
            message |= {"content": "", "tool_calls": [{"function": {"name": step[0], "arguments": step[1]}}]}
        body = {"model": request["model"], "message": message, "done": True, "done_reason": "stop"}
        return "application/x-ndjson", json.dumps(body | {"prompt_eval_count": 1, "eval_count": 1}) + "\n"


class Gemini(Mock):
    """generateContent, as for Gemini 3."""

    SIGNATURE = base64.b64encode(b"thought " * 600).decode()

    def check(self, request):
        for tool in request.get("tools", []):
            for declaration in tool["functionDeclarations"]:
                unknown = keys_in(declaration.get("parameters")) & {"additionalProperties", "additional_properties"}
                require(not unknown, "a tool's schema has an unknown field")
        contents = request["contents"]
        require(contents[0]["role"] == "user" == contents[-1]["role"], "the first and last contents are the user's")
        require(all(content.get("parts") for content in contents), "parts must not be empty")

        def parts(content, kind):
            return [part for part in content["parts"] if kind in part]

        require(not parts(contents[0], "functionResponse"), "a function response must follow its call")
        for before, content in pairwise(contents):
            calls = [part["functionCall"]["name"] for part in parts(before, "functionCall")]
            responses = [part["functionResponse"]["name"] for part in parts(content, "functionResponse")]
            require(calls == responses, "function responses must match the calls just before them")
            require(not parts(content, "functionCall") or before["role"] == "user", "a call must follow a user turn")
        asked = max(n for n, content in enumerate(contents) if content["role"] == "user" and parts(content, "text"))
        for content in contents[asked:]:
            for call in parts(content, "functionCall")[:1]:
                require(call.get("thoughtSignature") == self.SIGNATURE, "a call of this turn lacks its signature")

    def reply(self, request, step, path):
        part = {"text": step}
        if not isinstance(step, str):
            part = {"functionCall": {"name": step[0], "args": step[1]}, "thoughtSignature": self.SIGNATURE}
        body = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
        return events(body) if "stream" in path else whole(body)


@dataclass
class Usage:
    """A request's input tokens, by how the cache treats them."""

    read: int
    written: int
    plain: int
    #: The tokens of the messages before the latest turn, and how many of them were read.
    history: int
    history_read: int

    @property
    def cost(self):
        """In plain input tokens, at the prices of the five-minute cache."""
        return 0.1 * self.read + 1.25 * self.written + self.plain


class Anthropic(Mock):
    """Messages, with preserved thinking and prompt caching."""

    LOOKBACK, FEWEST_CACHED_TOKENS, SIGNATURE_LENGTH = 20, 1024, 6000

    def __init__(self):
        super().__init__()
        self.cache, self.usage = set(), []
        #: The API wants a turn's thinking back. It documents that a client which must change the prefix may drop it.
        self.wants_thinking_back = True

    @staticmethod
    def blocks(request):
        """The request as the API reads it: one sequence of (role, block, cache_control)."""

        def listed(content):
            return [{"type": "text", "text": content}] if isinstance(content, str) else content

        parts = [("tools", request.get("tools") or []), ("system", listed(request.get("system") or []))]
        parts += [(message["role"], listed(message["content"])) for message in request["messages"]]
        flat = []
        for role, content in parts:
            for given in content:
                block = {name: value for name, value in given.items() if name != "cache_control"}
                if block.get("type") == "tool_result":
                    block["content"] = listed(block["content"])
                flat.append((role, block, given.get("cache_control")))
        if request.get("cache_control"):
            flat[-1] = (*flat[-1][:2], request["cache_control"])
        return flat

    def signature(self, before):
        prefix = [(role, block) for role, block, _ in before if block.get("type") != "thinking"]
        return (hashed(prefix) * 100)[: self.SIGNATURE_LENGTH]

    def check(self, request):
        messages, flat = request["messages"], self.blocks(request)
        require(messages[0]["role"] == "user" == messages[-1]["role"], "the first and last messages are the user's")
        require(all(message["content"] for message in messages), "a message must not be empty")
        require(all(block.get("text", "x").strip() for _, block, _ in flat), "a text block must not be blank")
        names = [tool["name"] for tool in request.get("tools") or []]
        require(len(set(names)) == len(names), "tools' names must be unique")

        waiting = []
        for role, block, _ in flat:
            if block.get("type") == "tool_use":
                waiting.append(block["id"])
            elif block.get("type") == "tool_result":
                require(block["tool_use_id"] in waiting, "a result must answer a call just before it")
                waiting.remove(block["tool_use_id"])
            else:
                require(not waiting or role == "assistant", "results must come first after their calls")
        require(not waiting, "each call must be followed by its result")

        for position, (_, block, mark) in enumerate(flat):
            if block.get("type") == "thinking":
                require(block["signature"] == self.signature(flat[:position]), "thinking is bound to another prefix")
                require(not mark, "a thinking block takes no breakpoint")
        if flat[-1][1].get("type") == "tool_result" and self.wants_thinking_back:
            require(messages[-2]["content"][0]["type"] == "thinking", "a call must come back with its thinking")

        lifetimes = [mark.get("ttl", "5m") for _, _, mark in flat if mark]
        require(len(lifetimes) <= 4, "a request takes four breakpoints at most")
        require(lifetimes == sorted(lifetimes), "a one-hour breakpoint must come before five-minute ones")

    def meter(self, flat):
        """The cache is written only at a breakpoint, and searched from each one for a few blocks back."""
        prefixes, totals = [""], [0]
        for role, block, _ in flat:
            prefixes.append(hashed([prefixes[-1], role, block]))
            readable = {name: value for name, value in block.items() if name != "signature"}
            totals.append(totals[-1] + count_tokens(json.dumps(readable)))
        marked = [end for end, (_, _, mark) in enumerate(flat, 1) if mark and totals[end] >= self.FEWEST_CACHED_TOKENS]
        searched = {end - back for end in marked for back in range(min(self.LOOKBACK, end))}
        read = max((totals[end] for end in searched if prefixes[end] in self.cache), default=0)
        cached = max([read, *(totals[end] for end in marked)])
        self.cache.update(prefixes[end] for end in marked)

        start = turn = next(n for n, (role, _, _) in enumerate(flat) if role == "user")
        for position in range(start + 1, len(flat)):
            (before, _, _), (role, block, _) = flat[position - 1 : position + 1]
            if (before, role) == ("assistant", "user") and block["type"] != "tool_result":
                turn = position
        history_read = max(min(read, totals[turn]) - totals[start], 0)
        self.usage.append(Usage(read, cached - read, totals[-1] - cached, totals[turn] - totals[start], history_read))

    def reply(self, request, step, path):
        flat = self.blocks(request)
        self.meter(flat)
        thinking = {"type": "thinking", "thinking": "Let me see.", "signature": self.signature(flat)}
        if isinstance(step, list):  # the reply's own blocks
            usage = {"input_tokens": 1, "output_tokens": 1}
            message = {"id": f"msg_{next(self.numbers)}", "type": "message", "role": "assistant", "usage": usage}
            return whole(message | {"model": request.get("model"), "content": step, "stop_reason": "end_turn"})
        if isinstance(step, str):
            said, reason = {"type": "text", "text": step}, "end_turn"
            opening, delta = said | {"text": ""}, {"type": "text_delta", "text": step}
        else:
            said = {"type": "tool_use", "id": f"toolu_{next(self.numbers)}", "name": step[0], "input": step[1]}
            opening, delta = said | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
            reason = "tool_use"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{next(self.numbers)}", "type": "message", "role": "assistant", "usage": usage}
        message |= {"model": request["model"], "content": [thinking, said], "stop_reason": reason}
        if not request.get("stream"):
            return whole(message)
        signature = {"type": "signature_delta", "signature": thinking["signature"]}
        return events(
            {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": thinking | {"thinking": "", "signature": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Let me see."}},
            {"type": "content_block_delta", "index": 0, "delta": signature},
            {"type": "content_block_stop", "index": 0},
            {"type": "content_block_start", "index": 1, "content_block": opening},
            {"type": "content_block_delta", "index": 1, "delta": delta},
            {"type": "content_block_stop", "index": 1},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        )


class Bedrock(Anthropic):
    """InvokeModel for Claude, and Converse for any model, with text replies. Both cache as Anthropic's API does."""

    is_key_valid = True

    @staticmethod
    def blocks(request):
        if "anthropic_version" in request:
            return Anthropic.blocks(request)
        flat = []
        for role, content in [
            ("system", request.get("system", [])),
            *((m["role"], m["content"]) for m in request["messages"]),
        ]:
            for block in content:
                if "cachePoint" in block:
                    flat[-1] = (*flat[-1][:2], block["cachePoint"])
                else:
                    flat.append((role, {"type": "text", **block}, None))
        return flat

    def check(self, request):
        self.refusal_status = 400 if self.is_key_valid else 403
        require(self.is_key_valid, "The security token included in the request is invalid.")
        super().check(request)

    def reply(self, request, step, path):
        if path.endswith("/invoke"):
            return super().reply(request, [{"type": "text", "text": step}], path)
        self.meter(self.blocks(request))
        said, usage = (
            {"role": "assistant", "content": [{"text": step}]},
            {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        )
        return whole(
            {"output": {"message": said}, "stopReason": "end_turn", "usage": usage, "metrics": {"latencyMs": 1}}
        )
