"""What goes into the durable window comes out again."""

import base64
from io import BytesIO

import pytest
from llama_index.core.base.llms.types import (
    CacheControl,
    CachePoint,
    CitableBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import ToolSelection
from openai.types.chat import ChatCompletionMessageToolCall

from amem_llamaindex import AMemMemory
from llamaindex.kit import assistant, contents, user

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 200


def result(id):
    return ChatMessage(role="tool", content="12 degrees", additional_kwargs={"tool_call_id": id})


def call(id, arguments=None):
    return ToolCallBlock(tool_call_id=id, tool_name="weather", tool_kwargs=arguments or {"city": "Oslo"})


@pytest.fixture
def reopened(open_memory):
    def window_after_a_restart(messages):
        AMemMemory.open(open_memory(), scope="ada", session_id="t").put_messages(messages)
        return AMemMemory.open(open_memory(), scope="ada", session_id="t").get()

    return window_after_a_restart


THINKING = ThinkingBlock(content="Hmm.", num_tokens=2, additional_information={"signature": b"\xff\x00sig"})
CONVERSATIONS = {
    "parallel calls": [
        user("Weather?"),
        ChatMessage(role="assistant", blocks=[THINKING, call("a"), TextBlock(text="And"), call("b", '{"city": ')]),
        result("a"),
        result("b"),
        assistant("Mild."),
    ],
    "a call without an id": [
        user("Weather?"),
        ChatMessage(role="assistant", blocks=[call(None)]),
        result("weather"),
        assistant("Mild."),
    ],
    "attachments": [
        ChatMessage(
            blocks=[
                TextBlock(text="Look."),
                ImageBlock(image=PNG, detail="low"),
                ImageBlock(url="https://example.com/cat.png"),
                DocumentBlock(data=b"%PDF-1.4 \xff", title="Lease"),
                CitableBlock(title="Rules", source="wiki", content="No pets."),
                CachePoint(cache_control=CacheControl(type="ephemeral")),
            ]
        )
    ],
    "other roles and fields": [
        ChatMessage(role="developer", content="Be brief."),
        ChatMessage(content="我的猫叫豆腐", additional_kwargs={"name": "Ada", "trace": {"n": [1, None]}}),
        ChatMessage(role="chatbot", content="好"),
        ChatMessage(role="model", blocks=[TextBlock(text="One."), TextBlock(text="Two.")]),
    ],
    "ReAct's steps": [
        user("Weather?"),
        assistant(
            "Thought: Look.\nAction: weather\nAction Input: none\nObservation: 12\nThought: Done.\nAnswer: Mild."
        ),
    ],
}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_a_conversation_comes_back_equal(name, reopened):
    assert reopened(CONVERSATIONS[name]) == CONVERSATIONS[name]


@pytest.mark.parametrize(
    "provided",
    [
        ChatCompletionMessageToolCall(id="a", type="function", function={"name": "weather", "arguments": "{}"}),
        ToolSelection(tool_id="a", tool_name="weather", tool_kwargs={}),
    ],
)
@pytest.mark.parametrize("blocks", [[], [call("a")]])
def test_providers_objects_come_back_as_dicts_with_their_results(provided, blocks, reopened):
    def conversation(tool_call):
        asking = ChatMessage(role="assistant", blocks=blocks, additional_kwargs={"tool_calls": [tool_call]})
        return [user("Weather?"), asking, result("a"), assistant("Mild.")]

    assert reopened(conversation(provided)) == conversation(provided.model_dump())


def test_an_image_from_a_stream_keeps_its_bytes(reopened):
    (message,) = reopened([ChatMessage(blocks=[ImageBlock(image=BytesIO(PNG))])])
    assert base64.b64decode(message.blocks[0].image) == PNG


def test_a_deleted_image_file_does_not_break_the_conversation(store, tmp_path):
    (path := tmp_path / "cat.png").write_bytes(PNG)
    memory = AMemMemory.open(store, scope="ada")
    memory.put(message := ChatMessage(blocks=[TextBlock(text="Look."), ImageBlock(path=path)]))
    assert memory.get() == [message]
    path.unlink()
    assert memory.get()[0].content == "Look.\n[image not available]"


def test_only_speech_becomes_notes(store):
    memory = AMemMemory.open(store, scope="ada")
    memory.put_messages(CONVERSATIONS["parallel calls"] + CONVERSATIONS["ReAct's steps"])
    memory.put_messages([user("A quiz?"), assistant("Thought: Easy.\nAnswer: Q: 1+1?\nAnswer: 2")])
    assert contents(store.scope("ada")) == [
        "Weather?",
        "And",
        "Mild.",
        "Weather?",
        "Mild.",
        "A quiz?",
        "Q: 1+1?\nAnswer: 2",
    ]


def test_a_value_with_no_json_form_is_left_out_and_named(store, caplog):
    memory = AMemMemory.open(store, scope="ada")
    memory.put(ChatMessage(content="Hello", additional_kwargs={"x": object()}))
    assert memory.get_all() == [ChatMessage(content="Hello", additional_kwargs={"x": None})]
    assert "type object" in caplog.text


def test_a_usual_tool_turn_is_plain_for_other_readers_of_the_thread(store):
    asking = ChatMessage(role="assistant", blocks=[TextBlock(text="Wait."), call("a", "{}")])
    AMemMemory.open(store, scope="ada", session_id="t").put_messages([user("Weather?"), asking, result("a")])
    function = {"name": "weather", "arguments": "{}"}
    assert store.scope("ada").thread("t").context().to_openai()[1:] == [
        {
            "role": "assistant",
            "content": "Wait.",
            "tool_calls": [{"id": "a", "type": "function", "function": function}],
        },
        {"role": "tool", "content": "12 degrees", "tool_call_id": "a"},
    ]
