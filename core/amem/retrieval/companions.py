"""The notes that belong with a match: its question or answer, how its conversation began, and later news."""

import numpy as np

from amem._support.ports import Mask, Positions
from amem.indexes.cache import ScopeView
from amem.indexes.calibration import Scale
from amem.indexes.catalog import Catalog, Role
from amem.indexes.sittings import LONGEST_PAUSE, NONE
from amem.retrieval import tuning


def occasion(catalog: Catalog, row: int, allowed: Mask) -> int | None:
    """What the user came for, without which a reply or a result could be of any order or trip.

    That is how the sitting began, or in a stretch of an endless thread, the question of the note's own turn.
    """
    if catalog.role[row] < Role.ASSISTANT or catalog.thread[row] == NONE:
        return None
    found = int(catalog.sitting[row])
    previous = catalog.before[found]
    if previous != NONE and catalog.moment[found] - catalog.moment[previous] <= LONGEST_PAUSE:
        found = int(catalog.before[row])
    while found != NONE and catalog.filler[found] and catalog.after[found] not in (NONE, row):
        found = int(catalog.after[found])
    is_request = found != NONE and allowed[found] and catalog.role[found] == Role.USER and not catalog.filler[found]
    return found if is_request else None


def of_exchange(catalog: Catalog, row: int, allowed: Mask) -> list[int]:
    """In a chat with an assistant: the question that a reply answers, or a question's answer."""
    if catalog.role[row] == Role.USER and catalog.asks[row]:
        partner, role = int(catalog.after[row]), Role.ASSISTANT
    elif catalog.role[row] == Role.ASSISTANT:
        partner, role = int(catalog.before[row]), Role.USER
    else:
        return []
    belongs = partner != NONE and catalog.role[partner] == role and allowed[partner] and not catalog.filler[partner]
    return [partner] if belongs else []


def later_statements(view: ScopeView, rows: Positions, best: list[int], scale: Scale) -> dict[int, int]:
    """For the user's best statements, and on from each, the most similar one among `rows` from a later day."""
    catalog = view.catalog
    is_users = (catalog.role[rows] == Role.USER) | (
        (catalog.role[rows] == Role.OTHER) & (catalog.speaker[rows] == NONE)
    )
    statements = rows[is_users & ~catalog.filler[rows] & (catalog.first_person[rows] | ~catalog.asks[rows])]
    waiting = [row for row in best if row in statements][: tuning.FOLLOWED_STATEMENTS]
    vectors = view.vectors(statements.tolist()) if waiting else {}
    if not vectors:
        return {}
    others = np.array(list(vectors))
    matrix = np.stack([chunks[0] for chunks in vectors.values()])
    found: dict[int, int] = {}
    while waiting and len(found) < tuning.FOLLOWED_STATEMENTS:
        row = waiting.pop(0)
        if row in found or row not in vectors:
            continue
        is_later = (catalog.day[others] > catalog.day[row]) & (catalog.speaker[others] == catalog.speaker[row])
        cosines = np.where(is_later, scale.common(np.einsum("ij,j->i", matrix, vectors[row][0])), 0)
        if cosines.max() >= tuning.SAME_SUBJECT_COSINE:
            found[row] = int(others[cosines.argmax()])
            waiting.append(found[row])
    return found


def last_conversation(catalog: Catalog, allowed: Mask, asker: str | None) -> list[int]:
    """The opening of the latest sitting that the prompt does not show, and its last notes from the end backward."""
    asked = allowed & (catalog.role == Role.USER) & (catalog.thread != NONE) & ~catalog.filler
    if asker in catalog.speakers:
        asked &= np.isin(catalog.speaker, (catalog.speakers[asker or ""], NONE))
    if not asked.any():
        return []
    latest = _spoken_in_latest_sitting(catalog, asked, allowed)
    # A visit that only asked "Any news?" has the subject of the one before it.
    telling = asked & ((catalog.length > tuning.MOST_TERMS_OF_A_FRAGMENT) | catalog.personal)
    with_subject = _spoken_in_latest_sitting(catalog, telling, allowed) if telling.any() else latest
    since = [] if with_subject == latest else latest[::-1][:2]
    closing = with_subject[:0:-1][: tuning.CLOSING_NOTES]
    replies = [row for row in closing if catalog.role[row] == Role.ASSISTANT]
    # A request that got no answer is how it ended. Before that, the replies say more than the user's assents.
    return list(dict.fromkeys([with_subject[0], *since, *closing[:1], *replies, *closing]))


def _spoken_in_latest_sitting(catalog: Catalog, among: Mask, allowed: Mask) -> list[int]:
    found = np.flatnonzero(among)
    latest = found[np.lexsort((found, catalog.moment[found]))[-1]]
    rows = np.flatnonzero((catalog.sitting == catalog.sitting[latest]) & allowed & ~catalog.filler)
    rows = rows[np.argsort(catalog.moment[rows], kind="stable")]
    spoken: list[int] = rows[catalog.role[rows] != Role.TOOL].tolist()
    return spoken
