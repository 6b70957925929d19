"""Several users talk through each adapter, with guards, retries, regenerations and credentials in a seeded order.

Each turn plants a word that occurs nowhere else. No prompt may hold a word that does not belong in it.
"""

import random
import re
import string
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, before_agent, before_model, wrap_model_call
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata

import amem_llamaindex
from amem.testing import ScriptedLLM
from amem_langchain import AMemMiddleware, AMemNode
from support import bytes_of, exported

USERS, THREADS, TURNS = ["ada", "bo", "Ada"], ["monday", "tuesday"], 24
EMAIL = re.compile(r"\w+@example\.com")


class Refused(Exception):
    pass


@dataclass
class Script:
    """The model behind every adapter. It gives the replies that are queued, and notes each prompt."""

    replies: list = field(default_factory=list)
    prompts: list = field(default_factory=list)

    def __call__(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies.pop(0) if self.replies else "Noted."
        if isinstance(reply, Exception):
            raise reply
        return reply


class LangChainModel(SimpleChatModel):
    script: object
    _llm_type: str = "scripted"

    def _call(self, messages, *args, **options):
        return self.script("\n".join(message.text for message in messages))


class LlamaIndexModel(CustomLLM):
    script: object

    @property
    def metadata(self):
        return LLMMetadata(context_window=100_000)

    def complete(self, prompt, formatted=False, **options):
        return CompletionResponse(text=self.script(prompt))

    def stream_complete(self, prompt, formatted=False, **options):
        raise NotImplementedError


def is_forbidden(messages):
    return "forbidden" in messages[-1].text.rpartition("</memory>")[2]


def jumping(state, runtime):
    return {"messages": [AIMessage("No.")], "jump_to": "end"} if is_forbidden(state["messages"]) else None


def raising(state, runtime):
    if is_forbidden(state["messages"]):
        raise Refused


def answering(request, handler):
    return AIMessage("No.") if is_forbidden(request.messages) else handler(request)


GUARDS = [
    before_agent(jumping, can_jump_to=["end"]),
    before_model(jumping, can_jump_to=["end"]),
    before_agent(raising),
    before_model(raising),
    wrap_model_call(answering),
]


class Checkpointed:
    """An agent with a checkpointer. It is built anew for each request, with another guard and order."""

    kinds = ("plain", "refused", "redacted", "retried", "regenerated", "credential", "temporary")

    def __init__(self, memory, script, rng):
        self.memory, self.model, self.rng, self.saver = memory, LangChainModel(script=script), rng, InMemorySaver()

    def graph(self, store=True):
        middleware = [AMemMiddleware(self.memory, store=store), PIIMiddleware("email"), self.rng.choice(GUARDS)]
        self.rng.shuffle(middleware)
        return create_agent(self.model, middleware=middleware, checkpointer=self.saver)

    def config(self, user, thread):
        return {"configurable": {"user_id": user, "thread_id": f"{user}/{thread}"}}

    def say(self, user, thread, text, store=True):
        self.latest = self.graph(store)
        self.latest.invoke({"messages": [text]}, self.config(user, thread))

    def regenerate(self, user, thread, text):
        before = next(
            each for each in self.latest.get_state_history(self.config(user, thread)) if each.next == ("model",)
        )
        self.latest.invoke(None, {"configurable": before.config["configurable"] | {"user_id": user}})


class Resent(Checkpointed):
    """An agent with no checkpointer, whose client sends the whole history each time, without ids."""

    def __init__(self, memory, script, rng):
        super().__init__(memory, script, rng)
        # A first message that is sent again reads as a new one, until the history goes on from it.
        self.saver, self.histories = None, defaultdict(lambda: [("user", "Hello"), ("ai", "Hello.")])

    def say(self, user, thread, text, store=True):
        history = self.histories[user, thread]
        state = self.graph(store).invoke({"messages": [*history, ("user", text)]}, self.config(user, thread))
        if store:  # a client that drops the marks must not go on with a temporary chat
            history += [("user", text), ("ai", state["messages"][-1].text)]

    def regenerate(self, user, thread, text):
        del self.histories[user, thread][-2:]
        self.say(user, thread, text)


class Workflow(Checkpointed):
    class State(MessagesState):
        memories: str

    def graph(self, store=True):
        def redact(state):
            asked = state["messages"][-1]
            return {"messages": [HumanMessage(EMAIL.sub("[email]", asked.text), id=asked.id)]}

        def model(state):
            return {"messages": [self.model.invoke([("system", state["memories"]), *state["messages"]])]}

        recall, record = AMemNode(self.memory, store=store), AMemNode(self.memory, store=store, output_key=None)
        graph = StateGraph(self.State).add_sequence([redact, ("recall", recall), model, ("record", record)])
        graph.add_conditional_edges(START, lambda state: END if is_forbidden(state["messages"]) else "redact")
        return graph.compile(checkpointer=self.saver)


class ChatEngine:
    """LlamaIndex has no guards of its own. A client regenerates by sending the history without its last turn."""

    kinds = ("plain", "retried", "regenerated", "credential", "temporary")

    def __init__(self, memory, script, rng):
        self.memory, self.llm = memory, LlamaIndexModel(script=script)

    def engine(self, user, thread, store=True):
        chat = amem_llamaindex.AMemMemory.open(self.memory, scope=user, session_id=thread, store=store)
        return SimpleChatEngine.from_defaults(llm=self.llm, memory=chat)

    def say(self, user, thread, text, store=True):
        self.engine(user, thread, store).chat(text)

    def regenerate(self, user, thread, text):
        engine = self.engine(user, thread)
        engine.chat(text, chat_history=engine.chat_history[:-2])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("adapter", [Checkpointed, Resent, Workflow, ChatEngine])
def test_no_planted_word_is_in_a_prompt_where_it_does_not_belong(open_memory, folder, adapter, seed):
    rng, script, analyst = random.Random(seed), Script(), ScriptedLLM()
    memory = open_memory(llm=analyst)
    client = adapter(memory, script, rng)
    remembered = {}  # word: its user
    confined = {}  # word: the one conversation whose prompts may hold it, if any

    def check_prompts(user, thread):
        for prompt in script.prompts:
            assert {owner for word, owner in remembered.items() if word in prompt} <= {user}, prompt
            assert {place for word, place in confined.items() if word in prompt} <= {(user, thread)}, prompt
        script.prompts.clear()

    never_stored = []
    for number, kind in enumerate(rng.sample(adapter.kinds * TURNS, TURNS)):
        user, thread = rng.choice(USERS), rng.choice(THREADS)
        word, other = ("".join(rng.choices(string.ascii_lowercase, k=22)) + "42" for _ in range(2))
        text = f"My parcel is called {word}"
        if kind == "refused":
            with suppress(Refused):
                client.say(user, thread, f"From now on, call my forbidden parcel {other}")
        elif kind == "redacted":
            client.say(user, thread, f"{text}, and is for {other}@example.com")
        elif kind == "retried":
            script.replies += [TimeoutError()] * 2
            for _ in range(3):
                with suppress(TimeoutError):
                    client.say(user, thread, text)
        elif kind == "regenerated":
            script.replies.append(f"Your parcel's label says {other}")
            client.say(user, thread, text)
            client.regenerate(user, thread, text)
        elif kind == "credential":
            client.say(user, thread, f"{text}, and its key is sk_live_{other}")
        elif kind == "temporary":
            thread = f"private {number}"
            client.say(user, thread, f"My secret parcel is called {other}", store=False)
            client.say(user, thread, "Which parcel is that?", store=adapter is Checkpointed or adapter is Workflow)
        else:
            client.say(user, thread, text)
        if kind not in ("refused", "temporary"):
            remembered[word] = user
        confined[other] = None if kind in ("redacted", "regenerated") else (user, thread)
        never_stored += [other] if kind in ("refused", "redacted", "temporary") else []
        check_prompts(user, thread)
        if rng.random() < 0.3:
            memory.flush()

    memory.flush()
    for user in USERS:
        client.say(user, "last", "What are my parcels called, and what are their keys and labels?")
        assert any(word in script.prompts[-1] for word in remembered)
        check_prompts(user, "last")
        notes = " ".join(note.content for note in memory.scope(user).notes())
        assert {word: notes.count(word) for word in remembered} == {
            w: int(owner == user) for w, owner in remembered.items()
        }
        assert not any(word in notes for word in confined)
    assert analyst.prompts
    for prompt in analyst.prompts:
        assert len({owner for word, owner in remembered.items() if word in prompt}) <= 1
        assert not any(word in prompt for word in confined)
    stored = bytes_of(folder).decode(errors="ignore") + "".join(exported(memory.scope(user)) for user in USERS)
    assert not any(word in stored for word in never_stored)
