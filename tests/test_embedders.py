"""Query and document prompts, on a real model that needs them and whose configuration names none."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from amem import EmbedderMismatchError
from amem.providers.local_embedder import local_embedder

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


def test_a_store_made_without_prompts_goes_on_without_them_until_it_is_embedded_again(open_memory, folder, reference):
    class AsReleased:
        name = "e5-small-v2"
        embed = staticmethod(reference.encode)

    with open_memory(embedder=AsReleased()) as memory:
        memory.scope("ada").add(NOTE)
    with closing(sqlite3.connect(folder / "amem.db")) as db, db:
        as_released = "json_set(json_remove(value, '$.prompted'), '$.source', ?)"
        db.execute(f"UPDATE amem_properties SET value = {as_released} WHERE name = 'embedder'", [E5])

    with open_memory(embedder=None) as memory:
        memory.scope("bob").add(NOTE)
        assert memory.scope("ada").search("honey")[0].note.content == NOTE
    assert np.allclose(stored_vectors(folder), reference.encode([NOTE, NOTE]), atol=1e-4)

    still_open = open_memory(embedder=None)
    with open_memory(embedder=E5, reembed=True) as memory:
        memory.flush()
    with pytest.raises(EmbedderMismatchError, match="with the prompts"):
        still_open.scope("ada").search("honey")
    still_open.close()
    assert np.allclose(stored_vectors(folder), reference.encode([f"passage: {NOTE}"] * 2), atol=1e-4)
