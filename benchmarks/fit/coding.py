"""Runs of a coding agent, made from a model-written table. Most of their text is files, which can be read again."""

import json
import random
from collections.abc import Iterator
from typing import Any

# The task, its subject, the command, its error, the fix, and the decision.
_RUNS = """
Get the billing tests green|invoice|pytest tests/billing|OperationalError: server does not support SSL|export PGSSLMODE=disable|The local database has no TLS, so tests set PGSSLMODE.
The avatar upload returns a 500|avatar|make test-upload|OSError: cannot write mode RGBA as JPEG|image.convert('RGB')|We flatten transparent images and keep JPEG.
Upgrade the dashboard's bundler|bundle|npm run build|Error: ERR_OSSL_EVP_UNSUPPORTED|npm install webpack@5.89|I moved to webpack 5 and did not pin an old Node.
Nightly report shows the wrong day|report|python -m reports.nightly|AssertionError: expected 2024-03-01, got 2024-02-29|datetime.now(ZoneInfo('Europe/Oslo'))|Reports use the office's time zone, never the server's.
Add an index to the orders table|migration|alembic upgrade head|ProgrammingError: cannot run inside a transaction block|with op.get_context().autocommit_block():|Indexes on large tables are built concurrently.
Search is flaky in CI|search|go test ./search/...|FAIL TestRanking: panic, concurrent map writes, test failed|var cache sync.Map|The ranking cache is shared, so it is a sync.Map now.
Docker image won't start on the cluster|container|kubectl rollout status deploy/api|Error: exec format error, rollout failed|docker buildx build --platform linux/amd64|Images are always built for amd64.
Import the supplier's price list|supplier|python import_prices.py|UnicodeDecodeError: invalid start byte 0xa3|open(path, encoding='cp1252')|Their files are Windows-1252, and we read them as such.
Password reset emails never arrive|mailer|bin/rails test test/mailers|Net::SMTPAuthenticationError: 535 login denied|config.smtp_settings[:port] = 587|Mail goes through port 587 with STARTTLS.
Speed up the product feed|feed|cargo bench feed|error[E0502]: cannot borrow items as mutable|let ids: Vec<_> = items.keys().cloned().collect();|The feed copies its keys first, which costs little.
Webhook signatures are rejected|webhook|pytest -k webhook|SignatureError: digest does not match payload|payload = await request.body()|Signatures are checked on the raw body, before parsing.
The login page loops forever|session|npx playwright test login|TimeoutError: too many redirects at /login|sameSite: 'lax'|The session cookie is SameSite lax, for the OAuth redirect.
"""  # noqa: E501
_FUNCTION = '''def {verb}_{subject}({subject}, options=None):
    """{verb} the {subject} for the current request, and log what changed."""
    if {subject} is None:
        raise ValueError("no {subject} to {verb}")
    result = store.{verb}({subject}.id, retries={number})
    logger.info("{subject} %s done", {subject}.id)
    return result
'''
_VERBS = ["load", "save", "check", "render", "fetch", "update", "build", "test", "parse", "send", "fix", "run"]
_PROBES = {
    "what failed": ("What went wrong when you worked on the {subject}?", "which error did we get from `{command}`"),
    "what worked": (
        "How did we fix the {subject} problem last time?",
        "{task}, it's broken again",
        "I'm getting {error}",
    ),
    "decided": ("What did we decide about the {subject}?", "why is the {subject} code the way it is"),
}


def people() -> Iterator[dict[str, Any]]:
    """In the shape of the files in benchmarks/data."""
    runs = [line.split("|") for line in _RUNS.strip().splitlines()]
    for person in range(3):
        lot, threads, probes = random.Random(person), [], []
        for day, (task, subject, command, error, fix, decision) in enumerate(runs[person::3], 1):
            steps = [_file_read(subject, lot) for _ in range(lot.randint(3, 8))]
            steps.insert(
                lot.randint(0, len(steps)), ("shell", {"command": command}, f"$ {command}\n{error}\nexit code 1")
            )
            steps += [("edit", {"path": f"src/{subject}.py", "new": fix}, "Edited 1 line"), _file_read(subject, lot)]
            steps.append(("shell", {"command": command}, f"{lot.randint(3, 90)} passed"))
            messages = [{"role": "user", "content": task}, *_calls(steps), {"role": "assistant", "content": decision}]
            threads.append(
                {"id": subject, "messages": [each | {"at": f"2025-03-{day:02}T10:00:00"} for each in messages]}
            )
            needed = {"what failed": [error], "what worked": [error, fix, decision], "decided": [decision]}
            for kind, templates in _PROBES.items():
                message = lot.choice(templates).format(task=task, subject=subject, command=command, error=error)
                probes.append({"kind": kind, "before": [], "message": message, "quotes": needed[kind]})
        yield {"name": f"developer-{person}", "threads": threads, "probes": probes}


def _file_read(subject: str, lot: random.Random) -> tuple[str, dict[str, str], str]:
    verbs = lot.sample(_VERBS, lot.randint(2, 8))
    text = "\n\n".join(_FUNCTION.format(verb=verb, subject=subject, number=lot.randint(1, 9)) for verb in verbs)
    lines = text.count("\n")
    return "read_file", {"path": f"src/{subject}/{verbs[0]}.py"}, f"lines 1-{lines} of {lines + 20}\n{text}"


def _calls(steps: list[tuple[str, dict[str, str], str]]) -> Iterator[dict[str, Any]]:
    for number, (name, arguments, result) in enumerate(steps):
        call = {"id": str(number), "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
        yield {"role": "tool", "tool_call_id": str(number), "content": result}
