"""Recasts a LoCoMo conversation as a chat with a wordy assistant, in the plain format that `amem eval` reads.

The first speaker becomes the user, who asks about their own turns as "I". Each of the other speaker's turns is padded
with sentences from the rest of its sitting, as an assistant repeats and elaborates on what it is told.

    python -m benchmarks.assistant_chat locomo.json NAME > chat.json
"""

import json
import random
import re
import sys
from pathlib import Path
from typing import Any

from amem.text.chunks import sentences
from amem.transfer import locomo

PADDING_SENTENCES = 10


def recast(talk: locomo.Conversation) -> dict[str, Any]:
    rng, user = random.Random(0), talk.items[0]["speaker"]
    turns = []
    for item in talk.items:
        text, is_user = item["text"], item["speaker"] == user
        if not is_user:
            sitting = [
                each for other in talk.items if other["thread"] == item["thread"] for each in sentences(other["text"])
            ]
            text = " ".join([text, *rng.choices(sitting, k=PADDING_SENTENCES)])
        turns.append(item | {"text": text, "speaker": "user" if is_user else "assistant", "at": item["at"].isoformat()})
    own = {turn["key"] for turn in turns if turn["speaker"] == "user"}
    questions = [
        {
            "question": re.sub(rf"{user}('s)?", lambda match: "my" if match[1] else "I", question.text),
            "answer": question.answer,
            "category": question.category,
            "evidence": question.evidence,
        }
        for question in talk.questions
        if user in question.text and question.category != locomo.ADVERSARIAL and own.issuperset(question.evidence)
    ]
    return {"name": talk.name, "turns": turns, "questions": questions}


if __name__ == "__main__":
    talks = locomo.conversations(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
    json.dump(recast(next(talk for talk in talks if talk.name == sys.argv[2])), sys.stdout)
