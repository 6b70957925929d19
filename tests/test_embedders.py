"""Local embedders: the default one on ONNX, and the prompts of a real model whose configuration names none."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from amem.providers.local_embedder import DEFAULT_MODEL, local_embedder
from support import python

E5 = "intfloat/e5-small-v2"
NOTE = "My sister keeps bees on her roof"


@pytest.fixture(scope="module")
def reference():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(E5)


def stored_vectors(folder):
    with closing(sqlite3.connect(folder / "amem.db")) as db:
        return [np.frombuffer(data, "<f4") for (data,) in db.execute("SELECT data FROM amem_vectors")]


def test_e5_gets_the_prefixes_that_its_card_asks_for(open_memory, folder, reference):
    with open_memory(embedder=E5) as memory:
        memory.scope("ada").add(NOTE)
    assert np.allclose(stored_vectors(folder), reference.encode([f"passage: {NOTE}"]), atol=1e-4)
    assert np.allclose(local_embedder(E5).embed_query("honey"), reference.encode("query: honey"), atol=1e-4)


def test_a_models_own_prompts_come_first(tmp_path, reference):
    reference.save(str(tmp_path / "e5-small-tuned"))
    configuration = tmp_path / "e5-small-tuned" / "config_sentence_transformers.json"
    prompts = {"query": "asked: ", "passage": "said: "}
    configuration.write_text(json.dumps(json.loads(configuration.read_text()) | {"prompts": prompts}))
    embedder = local_embedder(str(configuration.parent))
    assert np.allclose(embedder.embed([NOTE]), reference.encode([f"said: {NOTE}"]), atol=1e-4)
    assert np.allclose(embedder.embed_query("honey"), reference.encode("asked: honey"), atol=1e-4)
    shutil.rmtree(configuration.parent)


def test_the_default_model_gives_the_vectors_of_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    texts = [NOTE, "A longer note, which pads the other one. " * 40]
    vectors = local_embedder(DEFAULT_MODEL).embed(texts)
    expected = SentenceTransformer(DEFAULT_MODEL).encode(texts)
    assert np.allclose(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), expected, atol=1e-4)


def test_the_default_model_needs_no_network_once_cached_or_from_a_folder(open_memory, folder, tmp_path):
    with open_memory(embedder=None) as memory:
        memory.scope("ada").add_many(["Taxes are due", "I adopted a kitten", "The bus is late"])
    for file in ("tokenizer.json", "onnx/model.onnx"):
        (tmp_path / "model" / file).parent.mkdir(exist_ok=True)
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), tmp_path / "model" / file)
    script = """import amem, socket, sys
def refuse(*arguments):
    raise SystemExit("the network was used")
socket.socket.connect = socket.getaddrinfo = refuse
ada = amem.AgenticMemory(sys.argv[1], embedder=sys.argv[2]).scope("ada")
print(ada.search("a new cat")[0].note.content, "torch" in sys.modules)"""
    assert python(script, folder, DEFAULT_MODEL) == "I adopted a kitten False\n"
    empty_cache = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty")}
    assert python(script, folder, tmp_path / "model", env=empty_cache) == "I adopted a kitten False\n"
