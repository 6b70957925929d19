import os
import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed(name, folder):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("AMEM_LLM", "OPENAI_"))}
    command = [sys.executable, EXAMPLES / name]
    result = subprocess.run(command, cwd=folder, env=environment | {"COLUMNS": "200"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert list(folder.iterdir()) == []
    return result.stdout


def test_the_support_agent_tells_each_customer_their_own_router(tmp_path):
    *_, cy, _, ada, _, bo = printed("langchain_support_agent.py", tmp_path).splitlines()
    assert "30 days" in cy
    assert "Falcon X2" in ada
    assert "Wren Mini" in bo


def test_an_imported_fact_is_recalled_after_it_has_left_the_window(tmp_path):
    output = printed("langchain_summary_buffer.py", tmp_path)
    assert "7194" in output.partition("<memory>")[2].partition("</memory>")[0]
    assert "Human: My locker code" not in output


def test_a_later_step_sees_a_note_only_when_an_earlier_step_evolved_it(tmp_path):
    off, on = re.findall(r"<memory>.*?</memory>", printed("langgraph_evolution.py", tmp_path), re.DOTALL)
    assert "Priya's desk" not in off
    assert "Priya's desk" in on


def test_the_demo_recalls_the_evidence_in_a_new_process(tmp_path):
    output = printed("demo.py", tmp_path)
    assert len(set(re.findall(r"Process (\d+)", output))) == 2
    constraint, corrected, needless, follow_up, news, detail, _ = " ".join(output.split()).split("The model gets")
    assert "may have nuts in it" in constraint and "- Marta: From now on, give all amounts in grams." in constraint
    assert "at 220 degrees" in corrected and "notebook says 260" in corrected
    assert "<memory>" not in needless
    assert "the city won't allow a flue" in follow_up
    assert "ticket R-2046" in news.partition("(the last conversation)")[2]
    assert "warranty_months: 36" in detail


def test_the_coding_agent_brings_back_a_fix_and_keeps_each_projects_rule_to_it(tmp_path):
    days = dict(
        zip(
            ["mon", "tue", "wed", "thu", "fri", "sat"],
            re.split(r"\n(?=\w)", printed("coding_agent.py", tmp_path)),
            strict=True,
        )
    )
    assert (days["wed"].count("$ "), days["thu"].count("$ ")) == (3, 2)
    assert "I will use pnpm." in days["fri"] and "I will use pip." in days["sat"]
