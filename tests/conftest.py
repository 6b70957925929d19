"""Fixtures for every test. Servers' addresses come from the environment; `.ci/run` starts them."""

import os
import uuid
from dataclasses import replace

import pytest

from amem import AgenticMemory, Settings
from amem.testing import HashingEmbedder


def service(variable):
    if address := os.environ.get(variable):
        return address
    if os.environ.get("CI"):
        pytest.fail(f"{variable} is not set, and in CI no test may be skipped")
    return pytest.skip(f"set {variable} to run this against a real server")


@pytest.fixture
def postgres_url():
    """A new, empty database."""
    import psycopg

    server, name = service("AMEM_TEST_POSTGRES"), f"amem_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    yield f"{server.rsplit('/', 1)[0]}/{name}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def chroma_url():
    return service("AMEM_TEST_CHROMA")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "memory"


@pytest.fixture
def open_memory(folder):
    """Opens `folder`, by default with the hashing embedder and no worker. Pass `embedder=None` for the real model."""
    opened = []

    def open_(location=folder, **options):
        opened.append(AgenticMemory(location, **{"embedder": HashingEmbedder(), "worker": False, **options}))
        return opened[-1]

    yield open_
    for memory in opened:
        memory.close()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, folder):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else folder


@pytest.fixture(params=["sqlite", "postgres", "embedded-chroma", "chroma-server"])
def reopen(request, open_memory, folder):
    """Opens the same store each time, on each backend in turn. The behavior suites use this."""
    location = request.getfixturevalue("postgres_url") if request.param == "postgres" else folder
    index = {"embedded-chroma": "chroma"}.get(request.param, "exact")
    if request.param == "chroma-server":
        index = request.getfixturevalue("chroma_url")

    def open_(settings=None, **options):
        return open_memory(
            location, index=index, settings=replace(settings or Settings(), chroma_min_notes=0), **options
        )

    return open_
