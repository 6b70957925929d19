"""Telling which of a user's sentences hold only for this chat or for now, or belong to a role-play."""

from collections.abc import Sequence

from amem.extraction import english, languages


def limited(sentences: Sequence[str]) -> list[bool]:
    """For each sentence of a message, whether it is so limited. A limit that is set covers what follows it."""
    found: list[bool] = []
    for_this_chat = for_now = False
    for written in sentences:
        sentence = written.replace("’", "'").replace("*", "")
        if english.reaches_other_chats(sentence):
            for_this_chat = for_now = False
            found.append(False)
            continue
        if english.is_only_a_limit(sentence):  # an afterthought, as in "Always rhyme. Just for this chat."
            found = [True] * len(found)
        # "From now on" ends "for now", while within a role-play it means the rest of the play.
        for_now = english.sets_a_time_limit(sentence) or (for_now and not english.says_from_now_on(sentence))
        for_this_chat = for_this_chat or english.sets_up_this_chat(sentence) or languages.sets_up_this_chat(sentence)
        found.append(for_this_chat or for_now or english.names_a_limit(sentence) or languages.names_a_limit(sentence))
    return found
