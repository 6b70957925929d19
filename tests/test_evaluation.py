"""`amem eval`, as a command, on the real embedder. The LLM is a local server that speaks OpenAI's protocol."""

import json
import math
import threading
from dataclasses import fields
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from amem import AgenticMemory, AmemError, InvalidInputError, LLMError, Ranking, Scope, Settings, Thread
from amem.cli import app
from amem.evaluation import harness, ledger, report, scoring, stores
from amem.testing import AnalysisPrompt
from amem.text.tokens import count_tokens
from amem.transfer import locomo

SITTINGS = Path(__file__).parent / "eval_samples" / "sittings.json"
PLAIN = SITTINGS.with_name("plain.json")
RUNS = SITTINGS.with_name("runs.json")
QUOTED = SITTINGS.with_name("quoted.json")
FACTS = SITTINGS.with_name("facts.json")
HARBOR = (SITTINGS, "--conversation", "harbor")


def run(*arguments):
    return CliRunner().invoke(app, ["eval", *map(str, arguments)], catch_exceptions=False)


def measure(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def by_system(report):
    return {row["system"]: row for row in report["rows"]}


def recall_of(row):
    return row["overall"]["evidence_recall"]["mean"]


def means(row, measure):
    return {name: figures[measure]["mean"] for name, figures in row["categories"].items() if measure in figures}


def saved(path, value):
    path.write_text(json.dumps(value))
    return path


def plain(texts, question, evidence):
    turns = [{"key": n, "text": text, "at": f"2025-01-01T10:{n:02}:00"} for n, text in enumerate(texts)]
    return {"turns": turns, "questions": [{"question": question, "evidence": evidence}]}


def probed(message=(), **probe):
    messages = [{"role": "user", "content": "Hi", "at": "2025-01-01"} | dict(message)]
    return {"threads": [{"id": "a", "messages": messages}], "probes": [{"message": "Who?", "quotes": ["Hi"]} | probe]}


@pytest.fixture
def endpoint(monkeypatch):
    """Analyzes plainly, with `facts`, and answers "Biscuit.", or with the status that `refuse(prompt)` gives."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
            server.prompts.append(prompt)
            analysis = AnalysisPrompt.read(prompt)
            message = {"role": "assistant", "content": analysis.reply(facts=server.facts) if analysis else "Biscuit."}
            self.send_response(server.refuse(prompt) or 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.prompts, server.refuse = [], lambda prompt: None
    server.facts = None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setattr(ledger, "_RETRY_SECONDS", (0,))
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def recalls(monkeypatch):
    """The queries that reach `Scope.recall`."""
    queries, recall = [], Scope.recall
    monkeypatch.setattr(Scope, "recall", lambda self, query, size: queries.append(query) or recall(self, query, size))
    return queries


def test_the_reader_survives_the_formats_flaws():
    samples = json.loads(SITTINGS.read_text())
    harbor, orchard = locomo.conversations(samples)
    assert harbor.items[0] == {
        "text": "I adopted a greyhound called Biscuit. [image: a thin dog asleep on a sofa]",
        "speaker": "Ines",
        "at": datetime(2024, 3, 9, 16, 5, tzinfo=UTC),
        "thread": "session_1",
        "key": "D1:1",
    }
    assert list(dict.fromkeys(item["thread"] for item in harbor.items)) == ["session_1", "session_2", "session_10"]
    assert [question.evidence for question in harbor.questions[1:3]] == [("D1:3", "D2:2"), ("D1:4",)]
    assert harbor.questions[2].answer == "640"
    assert locomo.conversations(samples[1]) == [orchard]
    assert [locomo.is_locomo(each) for each in (samples, samples[0], [], {"turns": []}, 3)] == [True] * 2 + [False] * 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"session_1_date_time": "soon"}, "session_1_date_time must be a time"),
        ({"session_1": "hello"}, "must be a list"),
        ({"session_1": []}, "no turns"),
        ({"session_1": [{"speaker": "Wen", "dia_id": "D1:1"}]}, "session_1 turn 1: text is empty"),
        ({"session_1": [{"speaker": "Wen", "dia_id": "D1:1", "text": "Hi"}] * 2}, "two turns have the id"),
    ],
)
def test_the_reader_names_what_is_broken(change, cause):
    samples = json.loads(SITTINGS.read_text())
    samples[1]["conversation"] |= change
    with pytest.raises(InvalidInputError, match=f"sample 2: .*{cause}"):
        locomo.conversations(samples)


def test_with_no_flags_it_reports_evidence_recall_at_1200_tokens(monkeypatch):
    monkeypatch.setenv("AMEM_LLM", "openai:costly")
    result = run(SITTINGS)
    assert "4 questions on 12 turns" in result.stdout and "no LLM" in result.stdout
    assert "| amem   | 1,200 tokens | 1.000 [1.000, 1.000] |" in result.stdout
    assert "single-hop (2)" in result.stdout and "without evidence: 2 questions" in result.stdout
    assert "orchard (2 of 2)" in result.stderr and "2 of 2" not in result.stdout


def test_recall_is_the_mean_share_of_each_questions_evidence():
    (row,) = measure(*HARBOR, "--k", 1)["rows"]
    assert row["categories"]["multi-hop"]["evidence_recall"]["mean"] == 0.5
    assert recall_of(row) == pytest.approx(2.5 / 3, abs=1e-4)


def test_an_excerpt_does_not_count(tmp_path):
    long = "The lighthouse key hangs behind the clock. " + " ".join(f"Crate {n} holds rope." for n in range(20))
    file = saved(tmp_path / "long.json", plain([long, "Lunch is at noon."], "Where is the lighthouse key?", [0]))
    excerpt, whole = measure(file, "--budget", 100, "--budget", 1000)["rows"]
    assert (recall_of(excerpt), recall_of(whole)) == (0, 1)
    assert excerpt["overall"]["recalled_tokens"] > 40


def test_a_passage_counts_where_its_long_turn_does_not(tmp_path):
    long = "The lighthouse key hangs **behind** the clock. " + " ".join(f"Crate {n} holds rope." for n in range(80))
    data = plain([long, "Lunch is at noon."], "Where is the lighthouse key?", [0])
    data["questions"][0]["quotes"] = ["key hangs behind the clock", "crate 61 holds rope"]
    (row,) = measure(saved(tmp_path / "long.json", data), "--budget", 100)["rows"]
    assert (recall_of(row), row["overall"]["passage_recall"]["mean"]) == (0, 0.5)


def test_passages_are_averaged_over_questions_and_pooled_by_role():
    report = measure(QUOTED, "--k", 1)
    (row,) = report["rows"]
    assert means(row, "passage_recall") == {"bread": 0.5, "oven": 0.6667}
    assert row["overall"]["passage_recall"]["mean"] == 0.5833
    assert {role: each["mean"] for role, each in row["passage_recall_by_role"].items()} == {
        "assistant": 0,
        "user": 0.75,
    }
    assert report["quotes_by_role"] == {"assistant": 1, "user": 4}
    assert report["questions_scored"] == {
        "evidence_recall": {"bread": 1, "car": 1, "money": 1, "oven": 1},
        "passage_recall": {"bread": 1, "oven": 1},
    }


@pytest.mark.parametrize(
    ("passage", "text", "share"),
    [
        ('"nightly_fee": 80', "Nightly fee: 80; …", 1),
        ("fee 80", "fee 8", 0),
        ("café", "CAFE\u0301", 1),
        ("दिन", "दान", 0),
    ],
)
def test_passages_are_compared_by_letters_and_digits(passage, text, share):
    assert scoring.share_standing([passage], text) == share


@pytest.fixture
def prompts(monkeypatch):
    """What `Thread.context` returns."""
    made, context = [], Thread.context
    monkeypatch.setattr(Thread, "context", lambda self: made.append(context(self)) or made[-1])
    return made


def stored_in(work):
    (folder,) = (work / "stores").iterdir()
    return AgenticMemory(folder, worker=False)


def test_probes_are_asked_as_turns_of_new_threads_that_leave_nothing(tmp_path, prompts):
    arguments = (RUNS, "--budget", 300, "--compare", "baselines", "--work", tmp_path)
    report = measure(*arguments)
    rows = by_system(report)
    assert means(rows["amem"], "passage_recall") == {"follow-up": 1, "last time": 1, "tool result": 1}
    assert all("passage_recall_difference" in rows[name]["overall"] for name in ("vector RAG", "BM25"))
    assert list(report["questions_scored"]) == ["passage_recall"]
    assert report["quotes_by_role"] == {"assistant": 2, "tool": 1, "user": 1}
    assert [len(prompt.window) for prompt in prompts] == [1, 3, 1]
    assert all("Today is Wednesday 23 April 2025" in prompt.recalled for prompt in prompts)

    assert measure(*arguments) == report and len(prompts) == 3
    with stored_in(tmp_path) as memory:
        scope = memory.scope(stores.SCOPE)
        assert (sorted(scope.threads()), memory.stats().notes) == (["bulbs", "hose", "mower"], 7)
        stored = scope.thread("new", None, recall_budget=300, tool_notes=True)
        stored.append([{"role": each.role, "content": each.text, "at": each.at} for each in prompts[1].window])
        assert stored.context().recalled == prompts[1].recalled


def test_a_quote_in_the_probe_itself_is_not_recalled(tmp_path):
    (gardener,) = json.loads(RUNS.read_text())
    gardener["probes"] = [
        {"before": ["My gate code is 7741.", "Noted."], "message": "Code 7741?", "quotes": "7741"}
    ] * 2
    (row,) = measure(saved(tmp_path / "runs.json", gardener))["rows"]
    assert row["overall"]["passage_recall"]["mean"] == 0


def test_runs_can_be_stored_as_one_thread(tmp_path):
    (row,) = measure(RUNS, "--one-thread", "--work", tmp_path)["rows"]
    assert means(row, "passage_recall")["tool result"] == 1
    with stored_in(tmp_path) as memory:
        scope = memory.scope(stores.SCOPE)
        (id,) = scope.threads()
        assert len(scope.thread(id).messages()) == 8


def test_ranking_signals_and_an_llm_reach_probes(endpoint):
    rows = by_system(measure(RUNS, "--compare", "signals", "--llm", "openai:any"))
    assert rows["floor off"]["overall"]["recalled_tokens"] > rows["amem"]["overall"]["recalled_tokens"]
    assert rows["amem"]["setup_llm_calls"] > 0 and "f1" in rows["amem"]["overall"]
    assert any("Question: I have the tulip bulbs here." in prompt for prompt in endpoint.prompts)


def test_facts_add_coverage_and_conversations_without_them_are_left_out(tmp_path):
    arguments = (QUOTED, "--budget", 45, "--compare", "ablation", "--work", tmp_path)
    assert "coverage" not in measure(*arguments)["rows"][0]["overall"]
    report = measure(*arguments, "--facts", FACTS)
    assert (report["conversations"], report["conversations_without_facts"], report["facts"]) == (
        ["kitchen"],
        ["garage"],
        2,
    )
    amem, without = report["rows"][0], by_system(report)["without facts"]
    assert means(amem, "coverage")["bread"] == 1 > means(amem, "evidence_recall")["bread"]
    assert means(amem, "coverage")["oven"] == 0.5
    assert means(without, "coverage") == means(without, "evidence_recall")

    text = run(*arguments, "--facts", FACTS, "--plot", tmp_path / "plot.png").stdout
    assert "on 3 turns and 2 facts" in text and "has none for them: garage." in text
    assert all(f"| {title} " in text for title in ("Coverage", "Passage recall", "Passages by role"))
    width, height = Image.open(tmp_path / "plot.png").size
    assert height > width


def test_coverage_is_reported_when_the_llm_wrote_facts(endpoint):
    arguments = (QUOTED, "--conversation", "garage", "--llm", "openai:any")
    assert "coverage" not in measure(*arguments)["questions_scored"]
    endpoint.facts = [{"text": "The user keeps the winter tires in the loft"}]
    report = measure(*arguments)
    assert (report["facts"], report["rows"][0]["overall"]["coverage"]["mean"]) == (1, 1)


def test_the_plain_format_in_chinese_saved_with_a_byte_order_mark(tmp_path):
    (file := tmp_path / "phone.json").write_text(PLAIN.read_text(encoding="utf-8"), encoding="utf-8-sig")
    rows = by_system(measure(file, "--k", 1, "--compare", "baselines"))
    assert [recall_of(rows[name]) for name in ("amem", "BM25", "latest transcript")] == [1, 1, 1]
    assert list(rows["amem"]["categories"]) == ["事实"]


def test_baselines_keep_to_the_budget_and_render_as_recall_does(open_memory):
    rows = by_system(measure(*HARBOR, "--budget", 60, "--compare", "baselines"))
    whole = rows.pop("whole transcript")
    assert len(rows) == 7 and all(30 < row["overall"]["recalled_tokens"] <= 60 for row in rows.values())
    assert [recall_of(row) for row in (whole, rows["BM25"], rows["latest transcript"])] == [1, 1, 0]
    assert recall_of(rows["vector RAG"]) > 0.8
    assert rows["latest transcript"]["overall"]["evidence_recall_difference"]["mean"] == -recall_of(rows["amem"])

    scope = open_memory(settings=Settings(ranking=Ranking(floor=0))).scope("all")
    scope.add_many(locomo.conversations(json.loads(SITTINGS.read_text()))[0].items)
    everything = scope.recall("Ines", 5000)
    # Only amem pays for the weekday that "the weekend" needs.
    without_weekday = count_tokens(everything.text.replace("Saturday ", ""))
    assert (len(everything.notes), without_weekday) == (10, whole["overall"]["recalled_tokens"])


def test_the_papers_retrieval_follows_links(tmp_path):
    texts = ["My sister Alba keeps bees in Girona.", "Alba's bees made forty jars of honey.", "The bus was late."]
    file = saved(tmp_path / "bees.json", plain(texts, "How many jars of honey?", [0, 1]))
    rows = by_system(measure(file, "--k", 1, "--compare", "baselines"))
    assert recall_of(rows["A-MEM paper's retrieval"]) == 1
    assert recall_of(rows["A-MEM paper's, links unused"]) == 0.5


def test_each_signal_is_switched_in_turn(tmp_path):
    file = saved(
        tmp_path / "odd.json", plain(["Lunch is at noon.", "The bus was late."], "Quantum chromodynamics?", [0])
    )
    rows = by_system(measure(file, "--compare", "signals"))
    signals = {field.name for field in fields(Ranking)} - {"half_life_days", "decay"}
    assert rows.keys() == {"amem", "decay on", *(f"{name} off" for name in signals)}
    assert (recall_of(rows["amem"]), recall_of(rows["floor off"])) == (0, 1)


def test_without_an_llm_the_ablation_says_what_cannot_differ_and_the_control_is_seeded(tmp_path):
    def contents(work):
        found = []
        for folder in (work / "stores").iterdir():
            with AgenticMemory(folder, worker=False) as memory:
                notes = list(memory.scope(stores.SCOPE).notes())
            keys = {note.id: note.key for note in notes}
            found.append([(note.tags, sorted(keys[id] for id in note.links)) for note in notes])
        return sorted(found)

    rows = by_system(measure(*HARBOR, "--compare", "ablation", "--compare", "control", "--work", tmp_path / "a"))
    assert rows["without evolution"]["overall"] == {}
    assert "cannot differ" in rows["without evolution"]["remarks"][0]
    unlinked, local, random = contents(tmp_path / "a")
    assert not any(links for _, links in unlinked) and any(links for _, links in local)
    assert all(tags and links for tags, links in random)
    measure(*HARBOR, "--compare", "control", "--work", tmp_path / "b")
    assert contents(tmp_path / "b") == [local, random]


def test_notes_reach_the_store_and_results_without_them_are_not_reused(tmp_path):
    texts = ["It was the green one.", "Lunch is at noon.", "I like long train journeys.", "The bus was late."]
    file = saved(tmp_path / "data.json", plain(texts, "Which train ticket did Alba lose?", [0]))
    notes = saved(tmp_path / "notes.json", {"0": {"context": "Alba lost a train ticket.", "keywords": ["ticket"]}})
    arguments = (file, "--k", 1, "--work", tmp_path / "work")
    assert recall_of(measure(*arguments)["rows"][0]) == 0
    assert recall_of(measure(*arguments, "--notes", notes)["rows"][0]) == 1


def test_a_run_resumes_and_reuses_only_what_still_holds(tmp_path, recalls, monkeypatch):
    def asked(*arguments):
        recalls.clear()
        measure(*arguments, "--work", tmp_path / "work")
        return len(recalls)

    assert [asked(*HARBOR, "--limit", 2), asked(*HARBOR), asked(*HARBOR)] == [2, 1, 0]
    assert asked(*HARBOR, "--budget", 50) == 3
    harbor = json.loads(SITTINGS.read_text())[0]
    harbor["qa"][0]["evidence"] = ["D1:2"]
    assert asked(saved(tmp_path / "edited.json", harbor)) == 1
    harbor["conversation"]["session_2"][0]["text"] = "The tomatoes froze."
    assert asked(saved(tmp_path / "edited.json", harbor)) == 3
    monkeypatch.setattr(harness, "code_digest", lambda *without: "after tuning a weight")
    assert asked(*HARBOR) == 3


def test_an_llm_analyzes_and_answers(endpoint):
    endpoint.facts = [{"text": "Ines adopted a greyhound called Biscuit"}]
    rows = by_system(measure(*HARBOR, "--llm", "openai:any", "--compare", "ablation"))
    amem = rows["amem"]
    assert amem["categories"]["single-hop"]["f1"]["mean"] == 0.5
    assert amem["categories"]["single-hop"]["bleu1"]["mean"] == 0.25
    assert amem["overall"]["llm_calls"] == 1 and amem["overall"]["llm_tokens"] > amem["overall"]["recalled_tokens"]
    analyses = [prompt for prompt in endpoint.prompts if AnalysisPrompt.read(prompt)]
    assert amem["setup_llm_calls"] == 1
    assert ['"related"' in prompt for prompt in analyses] == [True, True, False, True]
    assert recall_of(rows["without evolution"]) == 1


def test_no_answer_is_paid_for_twice_or_taken_from_another_model(endpoint, tmp_path):
    arguments = (*HARBOR, "--work", tmp_path, "--llm")
    endpoint.refuse = lambda prompt: "Question: How many" in prompt and 401
    with pytest.raises(LLMError, match="401"):
        run(*arguments, "openai:first")
    endpoint.refuse, endpoint.prompts = lambda prompt: None, []
    assert "| BLEU-1 " in run(*arguments, "openai:first").stdout
    assert len(endpoint.prompts) == 1
    run(*arguments, "openai:second")
    assert sum("Question:" in prompt for prompt in endpoint.prompts) == 4


def test_a_transcript_too_long_for_the_model_spoils_only_its_own_row(endpoint, capsys):
    from amem.cli.evaluate import Comparison, evaluate

    endpoint.refuse = lambda prompt: "Question:" in prompt and len(prompt) > 800 and 413
    with pytest.raises(LLMError, match="whole transcript"):
        evaluate(SITTINGS, [60], compare=[Comparison.baselines], conversation="harbor", llm="openai:any", as_json=True)
    rows = by_system(json.loads(capsys.readouterr().out))
    assert [name for name, row in rows.items() if "f1" not in row["overall"]] == ["whole transcript"]
    assert "HTTP 413" in rows["whole transcript"]["remarks"][-1]
    assert (rows["summary buffer"]["setup_llm_calls"], rows["BM25"]["setup_llm_calls"]) == (1, 0)
    assert any("Earlier:\nBiscuit." in prompt for prompt in endpoint.prompts)


def test_a_model_that_is_down_is_an_error_at_once(endpoint):
    endpoint.refuse = lambda prompt: 503
    with pytest.raises(LLMError, match="503"):
        run(*HARBOR, "--llm", "openai:any")


def test_a_sweep_with_its_plot(tmp_path):
    report = measure(*HARBOR, "--sweep", "--compare", "baselines", "--plot", tmp_path / "sweep.png")
    rows = [row for row in report["rows"] if row["system"] == "BM25"]
    assert {row["budget"] for row in rows} == {None, 300, 600, 1200, 2500, 5000}
    assert {row["k"] for row in rows} == {None, 5, 10, 20, 30, 40, 50}
    measure(*HARBOR, "--plot", tmp_path / "plain.png")
    assert Image.open(tmp_path / "sweep.png").width > Image.open(tmp_path / "plain.png").width


@pytest.mark.parametrize(
    ("answer", "reference", "f1", "bleu1"),
    [
        ("Cello and pottery.", "cello, pottery", 0.8, 0.5),
        ("the the the", "the cat", 2 / 3, 1 / 3),
        ("May", "21 May 2024", 0.5, math.exp(-2)),
        ("Ines's dog", "Ines", 0, 1 / 3),
        ("图书馆", "图书馆门口", 0.75, math.exp(1 - 5 / 3)),
        ("", "anything", 0, 0),
    ],
)
def test_answer_scores(answer, reference, f1, bleu1):
    assert (scoring.f1(answer, reference), scoring.bleu1(answer, reference)) == pytest.approx((f1, bleu1))


def test_the_interval_agrees_with_the_normal_approximation():
    margin = 1.96 * math.sqrt(0.8 * 0.2 / 500)
    expected = {"mean": 0.8, "low": 0.8 - margin, "high": 0.8 + margin}
    assert report.estimate([1] * 400 + [0] * 100) == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, [], "cannot read"),
        (b"\xff{", [], "is not JSON"),
        ([], [], "expected LoCoMo's format"),
        ({"turns": [{"key": "a", "text": "Hi", "at": "Monday"}]}, [], "turn 1: at is not an ISO date"),
        (plain(["Hi"], "Who?", ["absent"]), [], "nothing to measure"),
        (SITTINGS, ["--conversation", "pier"], "it has harbor, orchard"),
        (SITTINGS, ["--notes", PLAIN], "name it with --conversation"),
        (PLAIN, ["--notes", PLAIN], "has no turn 'name'"),
        (PLAIN, ["--plot", "absent/plot.png"], "folder that exists"),
        (PLAIN, ["--llm", "gpt"], "openai:MODEL"),
        (PLAIN, ["--work", PLAIN], "as the work folder"),
        (PLAIN, ["--one-thread"], "is for an agent's runs"),
        (PLAIN, ["--facts", FACTS], "has no facts for phone"),
        (PLAIN, ["--facts", QUOTED], "maps conversations' names"),
        (RUNS, ["--facts", FACTS], "an agent's runs have none"),
        (plain(["Hi"], "Who?", [0]) | {"name": "kitchen"}, ["--facts", FACTS], "kitchen: fact 1: its source '1' is"),
        (probed(quotes=["?!"]), [], "probe 1: the quote '.!' has no letters"),
        (probed(quotes=[7]), [], "a quote must be a string"),
        (probed(quotes=[]), [], "nothing to measure"),
        (probed(before=["Hi"]), [], "pairs of texts"),
        (probed(run="b"), [], "its run 'b' is the id of no thread"),
        (probed({"at": None}), [], 'thread 1: message 1: it needs an "at"'),
        (probed({"role": "robot"}), [], "message 1: a message's role is invalid"),
        (probed({"content": ""}), [], "no thread has a message with text"),
        (probed() | {"threads": probed()["threads"] * 2}, [], "two threads have the id 'a'"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, content, options, cause):
    file = content if isinstance(content, Path) else tmp_path / "data.json"
    if isinstance(content, bytes):
        file.write_bytes(content)
    elif isinstance(content, list | dict):
        saved(file, content)
    with pytest.raises(AmemError, match=cause):
        run(file, *options)


def test_numbers_are_read_as_a_tables_export_writes_them(tmp_path):
    samples = json.loads(SITTINGS.read_text())[:1]
    for question, category in zip(samples[0]["qa"], [4.0, None, math.nan, 3.0, 5.0], strict=True):
        question["category"] = category
    row = by_system(measure(saved(tmp_path / "sittings.json", samples)))["amem"]
    assert set(row["categories"]) == {"single-hop", "uncategorized"}
    keyed = saved(tmp_path / "plain.json", plain(["I row", "I ski"], "Who skis?", [1.0]))
    assert recall_of(by_system(measure(keyed))["amem"]) == 1
