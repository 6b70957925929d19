"""`merge`: moves a guest's whole memory into an account.

The guest's rows are first changed in place until nothing in them clashes with the account's. Then they change owner,
vectors and queued jobs included, so nothing is embedded or analyzed again.
"""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from amem._support.ports import TokenCounter
from amem.conversation import blocks
from amem.errors import InvalidInputError
from amem.forgetting import purge
from amem.forgetting.forget import forget_rows, rename_thread, thread_names
from amem.forgetting.selection import Selection, with_their_turns
from amem.forgetting.traces import COUNTER
from amem.indexes.vectors import Vectors
from amem.storage import merging, paths, transcripts
from amem.storage.aliases import Alias
from amem.storage.merging import names_to_try
from amem.storage.rows import BlockRow, digest
from amem.storage.scoped import ScopeData
from amem.types import Merged


class _Identified(NamedTuple):
    """A message that has an id."""

    seq: int
    #: The thread with whose name the id is hashed. For a sub-agent's message, that is its parent.
    thread: str
    id: str
    fingerprint: str
    #: The id only counts a chat's messages, so another chat may have it too.
    is_counted: bool


def merge(vectors: Vectors, count: TokenCounter, guest_id: str, account_id: str) -> Merged:
    if guest_id == account_id:
        raise InvalidInputError("a scope cannot be merged into itself")
    with vectors.db.write_many(guest_id, account_id) as (guest, account):
        if guest.is_new:  # a visitor who said nothing, or a sign-in that is repeated
            return Merged(notes=0, messages=0, facts=0)
        same_threads, other_threads = _compare_threads(guest, account)
        for data, other in ((guest, account), (account, guest)):
            if _forget_what_was_forgotten(data, other, same_threads, other_threads, count):
                purge.record_pending(data, vectors.db, vectors.indexes)
        messages = _identified(guest)
        _give_new_ids(guest, account)
        threads = _rename_threads(guest, account)
        merged = Merged(
            notes=guest.notes.count(),
            messages=guest.messages.count(state__not="forgotten"),
            facts=guest.facts.count(supported=True),
            threads=threads,
            keys=_rename_keys(guest, account),
            documents=_rename_documents(guest, account),
            blocks=_join_blocks(guest, account),
        )
        merging.set_id_digests(
            guest,
            {each.seq: account.message_digest(threads.get(each.thread, each.thread), each.id) for each in messages},
        )
        for alias in (Alias(guest_id, {}), *guest.merged_guests()):
            account.add_alias(alias.after_merge(threads, other_threads))
        merging.move(guest, account)
    purge.drop_from_indexes(guest, vectors.indexes)
    vectors.indexes.note_change(account_id)
    return merged


def _identified(data: ScopeData, threads: Collection[str] | None = None) -> list[_Identified]:
    names = dict(data.threads.values("digest", "name"))
    where = {} if threads is None else {"thread__in": [digest(name) for name in threads]}
    found = []
    opened_in: dict[int, str] = {}
    for row in data.messages.scan("seq", None, **where):
        likely = [names[row.thread], opened_in.setdefault(row.turn, names[row.thread])]
        if row.id_digest and "id" in row.body:
            # In a thread that holds many chats, a short id is hashed together with the message's fingerprint.
            ids = [row.body["id"], *(f"{row.body['id']}:{version}" for version in row.versions)]
            for name, id in ((name, id) for name in itertools.chain(likely, names.values()) for id in ids):
                if data.message_digest(name, id) == row.id_digest:
                    found.append(_Identified(row.seq, name, id, row.versions[0], bool(COUNTER.fullmatch(ids[0]))))
                    break
    return found


def _compare_threads(guest: ScopeData, account: ScopeData) -> tuple[set[str], set[str]]:
    """Split the thread names that both scopes use into those known to be one conversation, and known to be two."""
    shared = {name for name in thread_names(guest) & thread_names(account) if not transcripts.holds_many_chats(name)}
    known = {(each.thread, each.id): each.fingerprint for each in _identified(account, shared)}
    agreements = defaultdict(set)
    for each in _identified(guest, shared):
        if (each.thread, each.id) in known:
            agreements[each.thread].add(known[each.thread, each.id] == each.fingerprint)
    same = {name for name, agreed in agreements.items() if agreed == {True}}
    return same, agreements.keys() - same


def _forget_what_was_forgotten(
    data: ScopeData, other: ScopeData, same_threads: set[str], other_threads: set[str], count: TokenCounter
) -> bool:
    """Forget the messages in `data` that `other` has forgotten, and return whether there were any.

    A chat that was resent to both scopes may have been forgotten in only one of them.
    """
    candidates = {
        other.message_digest(each.thread, each.id): each
        for each in _identified(data)
        if each.thread in same_threads or not (each.thread in other_threads or each.is_counted)
    }
    seqs = [candidates[each].seq for each in other.tombstoned(candidates)]
    if seqs:
        removal = with_their_turns(data, [], seqs)
        forget_rows(data, removal, Selection(ids=[note.id for note in removal.notes]), count)
    return bool(seqs)


def _free_name(names: Iterator[str], taken: Collection[str]) -> str:
    return next(name for name in names if name not in taken)


def _give_new_ids(guest: ScopeData, account: ScopeData) -> None:
    """Give new ids to the guest's notes and facts whose ids the account has too.

    Ids are random, and clash only if one scope has imported the other's export.
    """
    clashing = []
    for own, others in ((guest.notes, account.notes), (guest.facts, account.facts)):
        clashing += [id for (id,) in others.values("id", id__in=[id for (id,) in own.values("id")])]
    if clashing:
        merging.replace_ids(guest, {id: secrets.token_hex(8) for id in clashing})


def _rename_threads(guest: ScopeData, account: ScopeData) -> dict[str, str]:
    own, others = thread_names(guest), thread_names(account)
    renamed = {name: _free_name(names_to_try(name), own | others) for name in sorted(own & others)}
    for old, new in renamed.items():
        rename_thread(guest, old, new)
    return renamed


def _rename_keys(guest: ScopeData, account: ScopeData) -> dict[str, str]:
    """Rename the guest's note, value and fact keys for the account. Returns those that clashed, old to new."""
    renamed = {}
    for own, others in ((guest.notes, account.notes), (guest.facts, account.facts)):
        keys = {key: id for key, id in own.values("key", "id") if key}
        taken = {key for (key,) in others.values("key") if key}
        for key, id in keys.items():
            candidates = _keys_in_account(key, guest.scope.name, account.scope.name)
            new = next(candidates)
            while new in taken or (new != key and new in keys):
                new = renamed[key] = next(candidates)
            taken.add(new)
            if new != key:
                place = {"namespace": paths.namespace_of(new)} if own is guest.notes else {}
                own.set({"key": new, "key_digest": digest(new), **place}, id=id)
    return renamed


def _keys_in_account(key: str, guest: str, account: str) -> Iterator[str]:
    """The keys to try in the account, best first. In a value's namespace, the guest's id becomes the account's."""
    path = paths.path_of(key)
    if not path:
        return names_to_try(key)
    *namespace, last = path
    if guest in namespace:
        namespace[namespace.index(guest)] = account
    return (paths.key_of([*namespace, name]) for name in names_to_try(last))


def _rename_documents(guest: ScopeData, account: ScopeData) -> dict[str, str]:
    own, others = ({key for (key,) in data.documents.values("key")} for data in (guest, account))
    renamed = {key: _free_name(names_to_try(key), own | others) for key in sorted(own & others)}
    for old, new in renamed.items():
        guest.documents.set({"digest": digest(new), "key": new}, digest=digest(old))
        for (number,) in guest.pages.values("number", document=digest(old)):
            guest.jobs.set({"target": f"{digest(new)}:{number}"}, kind="gist", target=f"{digest(old)}:{number}")
        guest.pages.set({"document": digest(new)}, document=digest(old))
        passages = guest.notes.find(document=digest(old))
        for passage in passages:
            passage.document, passage.metadata["document"] = digest(new), new
        guest.notes.save(passages, "document", "metadata")
    return renamed


def _join_blocks(guest: ScopeData, account: ScopeData) -> dict[str, str]:
    """Add the new lines of each guest block to the account's block of that name. Returns renamed blocks, old to new.

    If the lines do not fit, the guest's block is kept under a new name.
    """
    own, others = ({block.name: block for block in data.blocks.find(current=True)} for data in (guest, account))
    renamed: dict[str, str] = {}
    for name in sorted(own.keys() & others):
        versions, latest = guest.blocks.find("number", name=name), others[name]
        # Each version becomes one of the account's block, so that its sentences keep their writer and their turn.
        joined = [
            replace(
                version, text=_with_lines(latest, version), number=latest.number + step, size_limit=latest.size_limit
            )
            for step, version in enumerate(versions, 1)
        ]
        guest.blocks.delete(name=name)
        if len(joined[-1].text) > latest.size_limit:
            renamed[name] = _free_name(names_to_try(name, blocks.LONGEST_NAME), {*own, *others, *renamed.values()})
            guest.blocks.insert(replace(version, name=renamed[name]) for version in versions)
        elif any(version.text != latest.text for version in joined):
            account.blocks.set({"current": False}, name=name)
            guest.blocks.insert(joined)
    return renamed


def _with_lines(block: BlockRow, other: BlockRow) -> str:
    known = set(block.text.splitlines())
    missing = [line for line in other.text.splitlines() if line.strip() and line not in known]
    return "\n".join([block.text, *missing] if block.text else missing)
