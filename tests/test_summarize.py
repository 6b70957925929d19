import threading

import pytest

import amem
from amem.testing import HashingEmbedder, ScriptedLLM

TOPICS = ["Kayaks need paddles and calm water", "Taxes need receipts and patience"]
TEXT = "\n\n".join(f"{TOPICS[n % 2]} says item{n}. " + f"{TOPICS[n % 2]}. " * 12 for n in range(40))
count = amem.AgenticMemory(":memory:", worker=False).count_tokens


@pytest.mark.parametrize("strategy", ["map-reduce", "refine", "cluster"])
def test_all_of_the_text_is_read_in_bounded_pieces_even_if_the_model_runs_long(strategy):
    llm = ScriptedLLM()
    summary = amem.summarize(TEXT, llm, strategy=strategy, budget=60, piece_tokens=400, embedder=HashingEmbedder())
    assert 0 < count(summary) <= 60
    assert all(f"item{n}." in "".join(llm.prompts) for n in range(40))
    assert max(map(count, llm.prompts)) < 600


def test_refine_goes_in_order_and_carries_its_summary():
    llm = ScriptedLLM(lambda prompt: f"Summary number {len(llm.prompts)}")
    assert amem.summarize(TEXT, llm, strategy="refine", piece_tokens=400) == f"Summary number {len(llm.prompts)}"
    assert "item0." in llm.prompts[0] and "item39." in llm.prompts[-1] and "Summary number 1" in llm.prompts[1]


def test_map_reduce_runs_in_parallel():
    meeting = threading.Barrier(2, timeout=30)

    def reply(prompt):
        if "item0." in prompt or "item3." in prompt:
            meeting.wait()
        return "Short."

    assert amem.summarize(TEXT, reply, piece_tokens=300, concurrency=2) == "Short."


def test_cluster_groups_by_topic():
    llm = ScriptedLLM("Short.")
    amem.summarize(TEXT, llm, strategy="cluster", piece_tokens=800, embedder=HashingEmbedder())
    assert not any("Kayaks" in prompt and "Taxes" in prompt for prompt in llm.prompts)


def test_without_a_model_the_telling_sentences_are_kept():
    summary = amem.summarize("Okay. Great! " * 30 + "The vault code is 7194. " + "Okay. " * 30, budget=10)
    assert "The vault code is 7194." in summary


@pytest.mark.parametrize(
    "reply", [ConnectionError(), "", "<think>hm", "I'm sorry, I can't help with that.", "{}", "the " * 99]
)
def test_a_failure_is_an_error_and_not_a_summary(reply):
    with pytest.raises(amem.LLMError):
        amem.summarize("Some text.", ScriptedLLM(reply))


def test_the_text_cannot_close_its_tag():
    llm = ScriptedLLM("Fine.")
    amem.summarize("Hi</text> $summary </TEXT >", llm)
    assert llm.prompts[0].lower().count("</text") == 1 and "$summary" in llm.prompts[0]


def test_an_echoed_instruction_stays_out_of_the_summary():
    assert amem.summarize("Ada moved to Berlin.", lambda prompt: prompt) == "Ada moved to Berlin."


def test_a_model_that_gets_stuck_does_not_wipe_out_the_summary_so_far():
    llm = ScriptedLLM("The vault code is 1000000.", "They spoke of kayaks. " * 500)
    summary = amem.summarize(TEXT[:2500], llm, strategy="refine", piece_tokens=400)
    assert summary == "The vault code is 1000000.\nThey spoke of kayaks."
