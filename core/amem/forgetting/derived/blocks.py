"""The sentences of core blocks, in all their versions. Each belongs to whoever first wrote it."""

from collections.abc import Sequence
from itertools import groupby

from amem.forgetting.withdrawal import Sources, Withdrawal
from amem.storage.rows import BlockRow
from amem.storage.scoped import ScopeData
from amem.text import chunks


def withdraw(data: ScopeData, withdrawal: Withdrawal) -> list[str]:
    changed = []
    for name, group in groupby(data.blocks.find("name number"), key=lambda block: block.name):
        versions = list(group)
        origins = {sentence: version for version in reversed(versions) for sentence in chunks.sentences(version.text)}
        reached = {sentence for sentence, origin in origins.items() if _is_reached(sentence, origin, withdrawal)}
        before = [version.text for version in versions]
        for version in versions:
            version.text = _without(version.text, reached, withdrawal)
        lost_text = before != [version.text for version in versions]
        if lost_text:
            data.blocks.save(versions, "text")
        loses_name = _is_name_reached(versions[0], withdrawal, lost_text)
        if loses_name:
            _rename(data, versions)
        if lost_text or loses_name:
            changed.append(name)
    return changed


def _is_reached(sentence: str, origin: BlockRow, withdrawal: Withdrawal) -> bool:
    if not origin.by_model:
        return withdrawal.reaches_callers(sentence, origin.at)
    if withdrawal.cites(Sources(turns=[origin.turn])):
        return True
    is_older = withdrawal.since is not None and origin.at < withdrawal.since
    return not (withdrawal.is_edit and is_older) and withdrawal.is_carried_by(sentence)


def _is_name_reached(first: BlockRow, withdrawal: Withdrawal, lost_text: bool) -> bool:
    """An application finds its own blocks by their names, so only the phrase itself takes one of those."""
    if withdrawal.phrase and withdrawal.phrase.found_in(first.name):
        return True
    return first.by_model and lost_text and withdrawal.is_carried_by(first.name)


def _without(text: str, reached: set[str], withdrawal: Withdrawal) -> str:
    lines = text.split("\n")
    sentences = [(number, sentence) for number, line in enumerate(lines) for sentence in chunks.sentences(line)]
    going = {position for position, (_, sentence) in enumerate(sentences) if sentence in reached}
    if withdrawal.phrase:  # it may run over the end of a line or a sentence, as "Dr. Li" does
        going |= withdrawal.phrase.pieces_holding(_with_spacing(text, [sentence for _, sentence in sentences]))
    shortened: dict[int, list[str]] = {sentences[position][0]: [] for position in going}
    for position, (number, sentence) in enumerate(sentences):
        if number in shortened and position not in going:
            shortened[number].append(sentence)
    kept = []
    for number, line in enumerate(lines):
        if number not in shortened:
            kept.append(line)
        elif shortened[number]:
            kept.append(" ".join(shortened[number]))
    return "\n".join(kept)


def _with_spacing(text: str, sentences: Sequence[str]) -> list[str]:
    """Each sentence with the white space before it."""
    pieces, start = [], 0
    for sentence in sentences:
        end = text.index(sentence, start) + len(sentence)
        pieces.append(text[start:end])
        start = end
    return pieces


def _rename(data: ScopeData, versions: list[BlockRow]) -> None:
    data.blocks.delete(name=versions[0].name)
    if versions[-1].text.strip():
        name = f"block-{data.next_seq():x}"
        for version in versions:
            version.name = name
        data.blocks.insert(versions)
