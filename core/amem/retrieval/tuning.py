"""Every tuned number of retrieval. docs/benchmarks.md says how they were chosen.

Scores are log odds, roughly: a note that scores 1 more is e times as likely to be needed.
"""

from typing import NamedTuple


class Weight(NamedTuple):
    #: The field of `Ranking` that scales it, and its name in `Hit.why`.
    signal: str
    value: float


#: By feature. `features.py` and `scoring.py` measure them.
WEIGHTS = {
    # The note's cosine to the query. Within an errand it says less, as the errand has been found by it already.
    "meaning": Weight("meaning", 11.5),
    "meaning_in_errand": Weight("meaning", -8.0),
    # BM25; a code such as an order number, found whole; query words that only the turns around it have.
    "words": Weight("words", 4.4),
    "code": Weight("words", 6.0),
    "words_nearby": Weight("neighbors", 4.8),
    # Its sitting's words as one text, and its sitting's best match.
    "sitting_words": Weight("sitting", 1.0),
    "best_of_sitting": Weight("sitting", 0.4),
    # An errand's spoken words, its tools' words, its best match, the cosine of its opening, and its mean cosine.
    "errand_words": Weight("sitting", 6.0),
    "errand_tool_words": Weight("sitting", 1.5),
    "errand_best": Weight("sitting", 1.0),
    "errand_opening": Weight("sitting", 24.0),
    "errand_meaning": Weight("sitting", 20.0),
    # The query names its speaker; asks what the other side said; or is about the user, and this is advice.
    "named": Weight("speaker", 4.4),
    "other_side": Weight("speaker", -6.5),
    "not_about_me": Weight("speaker", -8.0),
    "date": Weight("date", 2.2),
    # New words from a person or in a reply; the first person; the first line of a day; a question that only prompts.
    "novelty": Weight("salience", 0.4),
    "reply_novelty": Weight("salience", 1.2),
    "first_person": Weight("salience", 1.1),
    "opens": Weight("salience", 0.9),
    "prompts": Weight("salience", -1.0),
    "linked": Weight("links", 0.9),
    "faded": Weight("decay", -2.0),
}
#: What a passage scores beyond its note, by feature. `passages.py` measures them.
PASSAGE_WEIGHTS = {
    "words": 9.0,
    # Each of many passages is less likely to be the one, and late ones are often a summary or an offer of help.
    "siblings": -1.5,
    "lateness": -1.8,
    "meaning": 8.0,
    "figure": 2.5,
    "list_item": 1.7,
    # Most fields of a JSON result are never asked for. Those that are resemble the question, or hold a figure.
    "field": -8.0,
    "field_meaning": 24.0,
    "field_figure": 8.0,
    # The query picks out a few records of a long list, and this is one of them, or another.
    "named_record": 8.0,
    "other_record": -16.0,
}
#: A term picks records out if at most this share of them have it.
SHARE_OF_NAMED_RECORDS = 1 / 8
#: An embedder whose unrelated texts are closer than this has all of them point one way, which subtracting would remove.
MOST_CHANCE_TO_SUBTRACT = 0.4

# The query

#: How much the turns before a message count against it: as much as this many of its terms, and at most as all.
EARLIER_TERMS = 0.75
EARLIER_TERMS_WHEN_LEANING = 3.0
#: Among those turns: the last question, the reply to it, and the question before.
EARLIER_TURNS = (1.0, 0.6, 0.4)
EARLIER_IN_PASSAGES = 0.3
#: A message with no more terms than this has no subject of its own.
MOST_TERMS_OF_A_FRAGMENT = 1
#: A second speaker in a query is less often its subject, and a note that only mentions a name less often the answer.
SECOND_SPEAKER = 0.7
MENTION_BY_ANOTHER = 0.2

# Candidates

#: Cheap features score every note, and the others only this many, with the surroundings of the best.
POOL = 150
SEEDS = 40
LINK_SEEDS = 20
WHOLE_SITTINGS = 4
#: Notes whose text is read to look for a code.
CODE_CANDIDATES = 30
#: Notes are read from SQL until they would fill the budget this many times.
SHORTLIST_BUDGETS = 1.4
MOST_SPLIT_NOTES = 36
#: What a note that is shown by its passages is expected to take.
SPLIT_NOTE_TOKENS = 25
#: And outside an errand, how far its best passage is expected to trail it.
SPLIT_NOTE_LOSS = 3.0

# Features

#: A note's match, which its surroundings build on, is its cosine and its words in this proportion.
MEANING_IN_MATCH = 10.0
WORDS_IN_MATCH = 2.5
#: The cosine of a typical note of a scope, which counts as no match.
USUAL_COSINE = 0.1
#: The share of a word's score that reaches a note from itself, the three notes before it and the three after it.
WORD_REACH = (1, 0.8, 0.6, 0.3, 0.5, 0.4, 0.2)
#: People report events days later, and mention them only shortly before.
FADE_DAYS_BEFORE = 2
FADE_DAYS_AFTER = 5
#: A note that speaks of the day beats one that was merely said on it.
MENTIONS_DAY = 1.25
#: Beyond this, more new words make a note no likelier to be wanted.
MOST_NOVELTY = 20
#: Salience only tells notes apart once the scope has about this many to be novel against.
SALIENCE_NOTES = 30
#: A note's links by the model share this strength, so a model that links freely says little with each.
MODEL_LINK_STRENGTH = 10.0
#: A replaced note drops by this much, and its replacement leads it by at least the second.
SUPERSEDED = -0.5
LEAD = 0.01
#: A person's later statement is on the same subject from this cosine on. The best few statements are followed up.
SAME_SUBJECT_COSINE = 0.3
FOLLOWED_STATEMENTS = 3
#: From this cosine on, an earlier question is the same one in other words.
SAME_QUESTION_COSINE = 0.8

# Relevance

#: A query's words count as this much cosine when a note has them all.
WORDS_AS_COSINE = 0.5
#: Evidence above chance from which a match is clear, so that its surroundings are worth showing too.
CLEAR_EVIDENCE = 0.1
LEAST_BORROWED = 0.5
SCORE_RANGE = 10.0
#: "I'm vegetarian" bears on "Suggest a restaurant" though the two are hardly alike. A few such notes cost little.
MOST_PERSONAL = 3
PERSONAL_SHARE_OF_FLOOR = 0.6
LEAST_PERSONAL_COSINE = 0.12

#: Even the weakest match that passes the floor may have this many tokens.
LEAST_ALLOWANCE = 80
#: The evidence from which a match earns more than that, and from which it earns the whole budget.
EVIDENCE_IF_PERSONAL = (0.04, 0.2)
EVIDENCE_IF_GENERAL = (0.3, 0.65)
#: The evidence of a message that stands alone is taken from this many of the best notes.
WITNESSES = 20

# Packing

#: The best notes stand whatever their length. The others pay this much score for each factor e of it.
SURE = 3
LENGTH_COST = 1.5
#: Added to each length, since a few words alone are seldom understood.
LENGTH_FLOOR = 10
#: A piece of an errand that is worth this much less than the best piece is not worth its tokens.
WORTH_RANGE = 12.0
#: But an errand keeps its best piece if that has this share of the best match by words and meaning.
RIVAL_SHARE_OF_MATCH = 0.6
#: Longer notes are shown by their passages. A person's words are better left whole.
LONGEST_WHOLE_REPLY = 50
LONGEST_WHOLE_NOTE = 150
#: What one note may take of the budget while others wait.
SHARE_OF_ONE_NOTE = 0.45
#: The most tokens of the question or answer that comes with one of the best notes, and how many these are.
LONGEST_COMPANION = 70
WITH_COMPANIONS = 3
LONGEST_OCCASION = 50
#: Standing rules, and the tokens that they may have of a small budget.
SHARE_OF_RULES = 0.15
LEAST_FOR_RULES = 80
#: The view of the last conversation, and the same for a message that says next to nothing, such as "any news?".
SHARE_OF_LAST_TIME = 0.14
SHARE_OF_LAST_TIME_WHEN_VAGUE = 0.35
MOST_TERMS_WHEN_VAGUE = 4
LEAST_FOR_LAST_TIME = 120
CLOSING_NOTES = 3

# What a tool's result brings

#: A word is telling if at most this many notes have it, or this share of them. An everyday one counts for less.
RESULT_FEW_NOTES = 6
RESULT_SHARE_OF_NOTES = 0.03
RESULT_EVERYDAY_WORD = 0.34
#: A note must have this share of the result's telling words, though this many are always enough.
RESULT_SHARE_IN_COMMON = 0.15
RESULT_ENOUGH_IN_COMMON = 4
RESULT_MATCHES = 2
#: Calls shown between a matching result and the last one of its turn.
RESULT_SEQUEL = 1

# Facts

#: A fact scores as a note with its text would, and this far toward its best source.
TOWARD_SOURCE = 0.5
FACT_LEAD = 4.0
#: A weak model's facts would crowd out the notes that say it right.
DOUBTED_FACT_LEAD = -10.0
#: A fact rises this far toward the best one of its topic, and toward the best one that the model linked it to.
TOWARD_TOPIC = 0.4
TOWARD_LINK = 0.3
#: Facts are scored until they would fill the budget this many times, beside those that cite the best notes.
FACT_POOL = 1.0
#: When rules do not all fit, each factor e in a rule's place by age costs this much of its score.
RULE_AGE_COST = 1.0
#: A fact repeats its sources if they have this share of its terms.
REPEATED_TERMS = 0.7
#: A fact stands in for its source unless that matches the query better by this much.
STAND_IN_MARGIN = 3.0
#: Exact words have this much of the budget before any fact.
SHARE_OF_EXACT_WORDS = 0.25
#: All of an errand's facts rise with it, while what is asked for is often a detail that no fact kept.
SHARE_OF_EXACT_WORDS_IN_ERRAND = 0.7

#: The best notes of an agent that a query names are recalled however weakly they match.
MOST_OF_NAMED_AGENT = 3
