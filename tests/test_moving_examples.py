"""The examples of moving from another memory library, as a user runs them."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_moving_from_mem0_keeps_users_apart_and_pins_the_allergy(capsys):
    runpy.run_path(str(EXAMPLES / "move_from_mem0.py"))
    ada, bo, recalled = capsys.readouterr().out.split("\n", 2)
    assert (ada, bo) == ("ada: 2 imported", "bo: 1 imported")
    assert "bakery" in recalled and "peanuts" in recalled and "nurse" not in recalled


def test_moving_from_langmem_serves_its_tools_and_recall(capsys):
    runpy.run_path(str(EXAMPLES / "move_from_langmem.py"))
    found, recalled = capsys.readouterr().out.split("\n", 1)
    assert "nurse" in found and "bakery" not in found
    assert "bakery" in recalled and "nurse" not in recalled
