"""A conversation in a project reads that project and what was said outside any, and no other."""

import random
import re

import pytest

from amem import InvalidInputError
from amem.testing import AnalysisPrompt, ScriptedLLM
from support import assistant, prompt_text, user

PROJECTS = {"shop": "zqshop", "blog": "zqblog", None: "zqnone"}


def test_a_thread_keeps_its_project(open_memory):
    ada = open_memory().scope("ada")
    ada.thread("t").append(user("Said before it had one"))
    ada.thread("t", project="shop").append(user("The shop uses poetry"))
    ada.thread("t").append(user("The shop pins its versions"))
    ada.thread("t").delegate("tester", "1").append([user("Run the tests"), assistant("They pass")])
    assert [note.project for note in ada.notes()] == [None, "shop", "shop", "shop", "shop"]
    elsewhere = ada.thread("t", project="blog")
    for use in (elsewhere.context, lambda: elsewhere.append(user("Hello")), elsewhere.delegate("tester", "2").context):
        with pytest.raises(InvalidInputError, match="belongs to another project"):
            use()
    assert len(elsewhere.messages()) == 3


def test_each_project_has_its_own_default_thread(open_memory):
    ada = open_memory().scope("ada")
    for project, word in PROJECTS.items():
        ada.thread("default", project=project).append(user(word))
        assert [message.text for message in ada.thread("default", project=project).window()] == [word]


def test_the_model_writes_a_projects_own_blocks_and_leaves_the_shared_ones(open_memory):
    ada = open_memory().scope("ada")
    ada.blocks.set("user", "Name: Ada")
    shop = ada.thread("t", project="shop")
    shop.tools().run("core_memory_append", {"block": "user", "text": "Uses poetry"})
    assert shop.tools().run("core_memory_replace", {"block": "user", "old": "poetry", "new": "uv"}).startswith("Saved")
    refusal = shop.tools().run("core_memory_replace", {"block": "user", "old": "Ada", "new": "Ada of the shop"})
    assert "cannot be changed from this one" in refusal
    assert "Name: Ada" in shop.context().preamble and "Uses uv" in shop.context().preamble
    assert "uv" not in ada.blocks.render() + ada.thread("other", project="blog").context().preamble
    assert [(block.text, block.project) for block in ada.blocks] == [("Name: Ada", None), ("Uses uv", "shop")]


def test_forgetting_covers_all_projects_and_names_only_its_own(open_memory):
    ada = open_memory().scope("ada")
    ada.thread("b", project="blog").append([user("The IVF clinic is zqblog"), assistant("Noted")])
    ada.thread("b", project="blog").append([user("The clinic injections scare me, zqblog"), assistant("I see")])
    result = ada.thread("s", project="shop").tools(forget=True).run("memory_forget", {"phrase": "IVF"})
    assert result.startswith("Forgot 2 notes") and "zqblog" not in result and "in other projects" in result


@pytest.mark.parametrize("seed", range(2))
def test_no_word_of_one_project_is_in_anothers_prompt(open_memory, seed):
    def reply(prompt):
        """Copies every planted word that it is shown, so that a leak would spread."""
        planted = " ".join(sorted(set(re.findall(r"zq[a-z]+", prompt))))
        shown = AnalysisPrompt.read(prompt)
        return shown.reply(facts=[{"text": f"The build uses {planted}", "pinned": True}]) if shown else f"On {planted}."

    rng, llm = random.Random(seed), ScriptedLLM(reply)
    ada = open_memory(":memory:", llm=llm).scope("ada")
    seen = dict.fromkeys(PROJECTS, "")
    for step in range(20):
        project = rng.choice(list(PROJECTS))
        text = f"The build fails with {PROJECTS[project]} in step {step}"
        chat = ada.thread(
            rng.choice(["default", f"{project}-1", f"{project}-2"]),
            900,
            project=project,
            tool_notes=rng.random() < 0.5,
            store=rng.random() < 0.85,
        )
        chat.append(user(rng.choice([text, f"From now on, always check that {text}", f"Remember that {text}"])))
        if rng.random() < 0.3:
            chat = chat.delegate("tester", str(step))
            chat.append(user(f"Find out why {text}"))
        ada.add_document(f"{text}. " * 3, key=f"log of {PROJECTS[project]}", project=project)
        ids = [each.id for each in (*ada.notes(), *ada.facts())]
        name, args = rng.choice(
            [("memory_insert", {"text": text}), ("core_memory_append", {"block": "build", "text": PROJECTS[project]})]
        )
        calls = [{"id": f"a{step}", "name": name, "args": args}, {"id": f"b{step}", "name": "make", "args": {}}]
        result = {"role": "tool", "tool_call_id": f"b{step}", "content": text}
        chat.append([assistant(tool_calls=calls), chat.tools().answer(calls[0]), result])
        reads = [
            ("memory_search", {"query": "build fails"}),
            ("conversation_search", {"query": "build"}),
            ("document_read", {}),
            ("document_read", {"key": f"log of {rng.choice(list(PROJECTS.values()))}", "number": 1}),
            *(("memory_open", {"id": id}) for id in rng.sample(ids, min(len(ids), 3))),
        ]
        seen[project] += prompt_text(chat.context()) + chat.recall([user("Why does the build fail?")]).text
        seen[project] += "".join(chat.tools().run(*read) for read in reads)
        chat.append(assistant(f"Fixed: {text}"))
        if rng.random() < 0.3:
            chat.evict()
        if rng.random() < 0.4:
            ada.flush()
    ada.flush()
    found = {project: set(re.findall(r"zq[a-z]+", text)) for project, text in seen.items()}
    assert found == {"shop": {"zqshop", "zqnone"}, "blog": {"zqblog", "zqnone"}, None: {"zqnone"}}
    assert llm.prompts and not any("zqshop" in prompt and "zqblog" in prompt for prompt in llm.prompts)
