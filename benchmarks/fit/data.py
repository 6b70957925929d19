"""The histories and probes that the ranker is fitted on, and the variants that are made from them."""

import json
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from amem.evaluation import datasets
from amem.evaluation.scoring import letters_and_digits
from amem.text.dates import mentioned_periods
from amem.text.speech import is_filler, words_and_language
from amem.text.words import STOP_WORDS, words
from benchmarks.fit import coding, records

OWN = Path(__file__).parent.parent / "data"
HELD_OUT = "gate.json"
_FACTS = "facts.json"
_DAYS_AWAY = timedelta(days=3)
_NEEDLESS = json.loads((OWN / "needless.json").read_bytes())
_RESUMING = (
    *("Any news?", "any update on that?", "So, where were we", "Let's continue", "Can we pick up where we left off?"),
    *("Why was that?", "what did we talk about last time", "Is it sorted yet?", "What's the status?", "carry on"),
    *("I'm back, any progress?", "What was that again?", "Tell me more about it", "what about the other one"),
    *("Let's go back to what we were doing", "Did it work?"),
)
_ABOUT_ME = (
    "What do you know about me?",
    "what do you remember about me",
    "Tell me everything you know about me",
    "Who am I?",
)
_ABOUT_A_PERIOD = ("What did we talk about {}?", "what have we been working on {}", "Sum up what happened {}", "{}")
_EVENTS = ("Eye test", "Saw the notary", "Piano tuner", "We had the roof checked", "Job interview", "Flight to Cork")
_OTHER_DAYS = (("yesterday", -1), ("tomorrow", 1), ("3 days ago", -3), ("on {0.day} {0:%B}", 9))
_IN_VAIN = ("I don't know.", "I'm sorry, I don't have that information.", "I can't find anything about that.")


@dataclass(frozen=True, kw_only=True)
class Probe:
    message: str
    #: None are needed by a request that needs no memory.
    quotes: tuple[str, ...]
    kind: str = ""
    before: tuple[str, ...] = ()
    #: The keys of the turns that answer it, by which facts are labelled.
    evidence: tuple[str, ...] = ()
    today: date | None = None
    #: It asks for something that the store lacks, so it tells nothing of which requests need memory.
    is_in_vain: bool = False


@dataclass(frozen=True, kw_only=True)
class History:
    """One scope's contents, and the probes that it is asked."""

    set: str
    name: str
    #: The set and the person that it was made from. A variant is left out of a fit together with its original.
    origin: tuple[str, str]
    probes: list[Probe]
    threads: list[dict[str, Any]] = field(default_factory=list)
    items: list[dict[str, Any]] = field(default_factory=list)
    documents: list[dict[str, Any]] = field(default_factory=list)
    facts: list[dict[str, Any]] = field(default_factory=list)
    private: tuple[str, ...] = ()

    @property
    def scope(self) -> str:
        return f"{self.set}/{self.name}"

    @property
    def today(self) -> date:
        moments = [thread["messages"][-1]["at"] for thread in self.threads] + [item["at"] for item in self.items]
        return max(datetime.fromisoformat(str(moment)).date() for moment in moments) + _DAYS_AWAY


def read(folder: Path) -> list[History]:
    """The benchmark files in `folder` and the project's own, each also with facts if the folder has them."""
    histories = []
    for path in [*sorted(folder.glob("*.json")), *sorted(OWN.glob("*.json"))]:
        if path.name != HELD_OUT:
            histories += read_file(path)
    histories += [_with_threads("coding", person) for person in coding.people()]
    histories += [_with_threads("records", person) for person in records.people()]
    facts = json.loads((folder / _FACTS).read_bytes()) if (folder / _FACTS).exists() else {}
    with_facts = [each for each in histories if each.name in facts]
    return histories + [replace(each, set=f"{each.set} with facts", facts=facts[each.name]) for each in with_facts]


def read_file(path: Path) -> list[History]:
    """Nothing, for a file that holds no conversations."""
    parsed = json.loads(path.read_bytes())
    if isinstance(parsed, dict) and "turns" not in parsed:
        return []
    if isinstance(parsed, list) and "threads" in parsed[0]:
        return [_with_threads(path.stem, person) for person in parsed]
    found = []
    for conversation in datasets.scorable(datasets.read(path), None):
        texts = {item["key"]: item["text"] for item in conversation.items}
        has_quotes = any(question.quotes for question in conversation.questions)
        probes = [
            Probe(message=each.text, quotes=tuple(quotes), kind=each.category, evidence=each.evidence)
            for each in conversation.questions
            if (
                quotes := [quote.text for quote in each.quotes] if has_quotes else [texts[key] for key in each.evidence]
            )
        ]
        origin = (path.stem, conversation.name)
        found.append(
            History(set=path.stem, name=conversation.name, origin=origin, probes=probes, items=conversation.items)
        )
    return found


def _with_threads(set_name: str, person: dict[str, Any]) -> History:
    probes = [
        Probe(
            message=each["message"],
            quotes=tuple(each["quotes"]),
            kind=each["kind"],
            before=tuple(each["before"]),
            today=datetime.fromisoformat(each["at"]).date() if "at" in each else None,
        )
        for each in person["probes"]
    ]
    return History(
        set=set_name,
        name=person["name"],
        origin=(set_name, person["name"]),
        probes=probes,
        threads=person["threads"],
        documents=person.get("documents", []),
        private=tuple(person.get("private", ())),
    )


def variants(histories: list[History]) -> list[History]:
    """What the benchmarks lack: small stores, bare notes, bare topics, requests with no subject, and poor facts."""
    found: list[History] = []
    for history in histories:
        lot = random.Random(history.scope)
        if history.facts:
            found += _other_facts(history, lot)
        elif history.threads:
            found += [*_small_stores(history, lot), *_general_probes(history, lot), *_first_notes(history, lot)]
            found += _diaries(history, lot)
        else:
            found += _general_probes(history, lot)
            if all(item.get("speaker") for item in history.items):
                chat = [item | {"role": "user"} for item in history.items]
                found.append(replace(history, set="group chats", items=chat, probes=_some(history.probes, 30, lot)))
    return found


def _some(items: list[Any], most: int, lot: random.Random) -> list[Any]:
    return lot.sample(items, min(most, len(items)))


def _spoken(thread: dict[str, Any], role: str) -> list[str]:
    said = (message.get("content") or "" for message in thread["messages"] if message["role"] == role)
    return [text for text in said if text.strip() and not is_filler(text)]


def _language(history: History) -> str:
    language = words_and_language(" ".join(probe.message for probe in history.probes))[1]
    return language.code if language else "en"


def _needless(history: History, most: int, lot: random.Random) -> list[Probe]:
    """Requests in the history's language that need no memory."""
    return [Probe(message=text, quotes=()) for text in _some(_NEEDLESS.get(_language(history), []), most, lot)]


def _small_stores(history: History, lot: random.Random) -> Iterator[History]:
    """The threads that a probe needs and a few others, in some as bare notes, or after it was asked in vain."""
    if history.documents or len(history.threads) < 10:
        return
    texts = [
        letters_and_digits(" ".join(each.get("content") or "" for each in thread["messages"]))
        for thread in history.threads
    ]
    is_english = _language(history) == "en"
    answerable = [probe for probe in history.probes if probe.quotes]
    for number, probe in enumerate(_some(answerable, 10 if history.private else 2, lot)):
        quotes = list(map(letters_and_digits, probe.quotes))
        kept = {position for position, text in enumerate(texts) if any(quote in text for quote in quotes)}
        if not kept or len(kept) > 8 or max(kept) == len(texts) - 1:
            continue
        kept.update(_some(list(range(len(texts))), lot.choice([0, 1, 2, 4, 12]), lot))
        threads = [history.threads[position] for position in sorted(kept)]
        small = replace(history, set="small stores", name=f"{history.scope}/{number}", threads=threads, private=())
        probes = [probe, *_needless(history, 1, random.Random(small.scope))]
        said = [each for thread in threads for each in thread["messages"] if each["role"] == "user"]
        if number % 2 and all(any(quote in letters_and_digits(each["content"]) for each in said) for quote in quotes):
            items = [{"text": each["content"], "at": lot.choice([each["at"], said[0]["at"]])} for each in said]
            yield replace(
                small, threads=[], items=items, probes=[*probes, *_topics([each["content"] for each in said], 1, lot)]
            )
        elif number % 4 == 0 and is_english and not probe.before:
            at = f"{small.today - timedelta(days=1)}T12:00:00"
            turns = [("user", probe.message), ("assistant", lot.choice(_IN_VAIN))]
            again = {"id": "again", "messages": [{"role": role, "content": text, "at": at} for role, text in turns]}
            yield replace(small, threads=[*threads, again], probes=probes)
        else:
            ends = (*_spoken(threads[-1], "user")[:1], *(text[:80] for text in _spoken(threads[-1], "assistant")[-1:]))
            resuming = (
                [Probe(message=lot.choice(_RESUMING), quotes=ends, kind="goes on")] if is_english and ends else []
            )
            replies = [text for thread in threads for role in ("assistant", "tool") for text in _spoken(thread, role)]
            yield replace(small, probes=probes + resuming + _topics(replies, 1, random.Random(small.scope)))


def _first_notes(history: History, lot: random.Random) -> Iterator[History]:
    """A new user's store of one to five remarks, as notes, facts or threads. Other probes find nothing in it."""
    said = [each for thread in history.threads for each in thread["messages"] if each["role"] == "user"]
    holders = {
        probe: held
        for probe in history.probes
        if len(probe.quotes) == 1 and not probe.before and probe.kind != "goes on"
        if (held := [each for each in said if probe.quotes[0] in each["content"]][:1])
    }
    needless = [probe for probe in history.probes if not probe.quotes]
    for number, probe in enumerate(_some(list(holders), 12 if history.private else 0, lot)):
        kept = holders[probe] + _some(
            [each for each in said if each not in holders[probe]], lot.choice([0, 1, 2, 4]), lot
        )
        kept.sort(key=lambda each: each["at"])
        others = [replace(other, quotes=(), is_in_vain=True) for other, held in holders.items() if held[0] not in kept]
        probes = [probe, *_some(others, 2, lot), *_some(needless, 1, lot)]
        tiny = History(set="first notes", name=f"{history.scope}/{number}", origin=history.origin, probes=probes)
        if number % 3 == 0:
            yield replace(
                tiny, items=[{"text": each["content"], "at": (kept[0] if number % 2 else each)["at"]} for each in kept]
            )
        elif number % 3 == 1:
            yield replace(tiny, threads=[{"id": str(n), "messages": [each]} for n, each in enumerate(kept)])
        else:
            facts = [
                {
                    "text": each["content"][:300],
                    "kind": "fact",
                    "topic": None,
                    "is_unsourced": True,
                    "sources": [each["at"]],
                }
                for each in kept
            ]
            yield replace(
                tiny, facts=facts, probes=[replace(probe, quotes=(), evidence=(holders[probe][0]["at"],)), *probes[1:]]
            )


def _diaries(history: History, lot: random.Random) -> Iterator[History]:
    """Remarks over two months, one of which names another day. The probes ask for a day or a month."""
    said = [text for thread in history.threads for text in _spoken(thread, "user") if len(text) < 120]
    said = [text for text in dict.fromkeys(said) if not mentioned_periods(text, datetime.now(UTC))]
    for number in range(3 if history.private and _language(history) == "en" and len(said) > 20 else 0):
        start, texts = datetime(2024, lot.randint(1, 9), 1, 12, tzinfo=UTC), _some(said, lot.choice([4, 12, 40]), lot)
        days = sorted(start + timedelta(days=lot.randrange(55)) for _ in texts)
        items = [{"text": text, "at": day.isoformat()} for text, day in zip(texts, days, strict=True)]
        wording, ahead = lot.choice(_OTHER_DAYS)
        meant = (at := lot.choice(days)) + timedelta(days=ahead)
        items.append({"text": f"{lot.choice(_EVENTS)} {wording.format(meant)}", "at": at.isoformat()})
        periods = {f"on {meant.day} {meant:%B}": f"{meant:%Y-%m-%d}", f"in {days[-1]:%B}": f"{days[-1]:%Y-%m}"}
        probes = []
        for period, prefix in periods.items():
            quotes = [item["text"] for item in items if item["at"].startswith(prefix)]
            quotes += [items[-1]["text"]] * meant.isoformat().startswith(prefix)
            probes.append(Probe(message=lot.choice(_ABOUT_A_PERIOD).format(period), quotes=tuple(quotes)))
        yield History(
            set="diaries", name=f"{history.scope}/{number}", origin=history.origin, probes=probes, items=items
        )


def _topics(texts: list[str], most: int, lot: random.Random) -> list[Probe]:
    """A word or two, as typed into a search box. The texts that hold the word are needed."""
    counts = Counter(word for text in texts for word in set(words(text)))
    rare = sorted(word for word, count in counts.items() if count <= 3 and len(word) > 4 and word not in STOP_WORDS)
    return [Probe(message=word, quotes=(word,), kind="topic") for word in _some(rare, most, lot)]


def _general_probes(history: History, lot: random.Random) -> Iterator[History]:
    """More probes for the same store."""
    probes = _topics([text for thread in history.threads for text in _spoken(thread, "user")], 2, lot)
    probes += _needless(history, 12, lot)
    probes += _topics([text for thread in history.threads for text in _spoken(thread, "assistant")], 1, lot)
    if history.threads and _language(history) == "en":
        openings = [
            (thread["messages"][0]["at"], said[0]) for thread in history.threads if (said := _spoken(thread, "user"))
        ]
        day = datetime.fromisoformat(lot.choice(openings)[0])
        for period, start in ((f"in {day:%B %Y}", f"{day:%Y-%m}"), (f"on {day.day} {day:%B}", f"{day:%Y-%m-%d}")):
            quotes = tuple(text for at, text in openings if at.startswith(start))
            if len(quotes) <= 12:
                probes.append(Probe(message=lot.choice(_ABOUT_A_PERIOD).format(period), quotes=quotes, kind="period"))
        traits = tuple(
            quote for probe in history.probes if probe.kind in ("implied", "in passing") for quote in probe.quotes
        )
        probes += [
            Probe(message=text, quotes=traits, kind="about me")
            for text in _some(list(_ABOUT_ME), 2 * bool(traits), lot)
        ]
    yield replace(history, set="general", name=history.scope, probes=probes)


def _other_facts(history: History, lot: random.Random) -> Iterator[History]:
    """Facts alone, as an application might add them; and the lists of keywords that a weak model writes."""
    if not all(item.get("speaker") for item in history.items):
        return
    facts = [fact | {"is_unsourced": True} for fact in _some(history.facts, lot.choice([20, 60, 300]), lot)]
    cited = {key for fact in facts for key in fact["sources"]}
    probes = [replace(probe, quotes=()) for probe in history.probes if cited.issuperset(probe.evidence)]
    probes = [*_some(probes, 20, lot), *_needless(history, 5, lot)]
    unrelated = [item for item in history.items if item["key"] not in cited][: lot.choice([0, 40])]
    yield replace(history, set="facts alone", items=unrelated, facts=facts, probes=probes)
    junk = []
    for item in _some(history.items, 250, lot):
        keywords = _some(sorted(set(words(item["text"])) - STOP_WORDS), 5, lot)
        opening, joint = lot.choice([("", " "), ("", ", "), ("talked about ", ", ")])
        text = f"{item['speaker']} {opening}{joint.join(keywords)}"
        junk.append({"text": text, "kind": "fact", "topic": None, "sources": [item["key"]], "is_junk": True})
    yield replace(history, set="junk facts", facts=junk, probes=history.probes[::3])
