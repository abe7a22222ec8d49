"""The real-size workloads' calls, text, limits and tables. Nothing here asserts a time."""

import pytest

from benchmarks import prediction, real_size, report
from benchmarks.engines import ENGINES, REAL_SIZE_ENGINES
from benchmarks.engines.ours import Generator
from benchmarks.limits import Peak
from benchmarks.processes import Setup
from benchmarks.real_size_workloads import REAL_SIZE, UnseenText, reference
from benchmarks.rounds import Run
from benchmarks.workloads import SMOL, SMOL_360M, SMOL_1700M, Search

WORKLOADS = {workload.name: workload for workload in REAL_SIZE}
CHAT = WORKLOADS["chat"]
INFINITE = float("inf")


class RecordingWorker:
    """Takes 3 seconds a call and 1 until the first token, and answers with one repeated token."""

    setup = Setup("")

    def __init__(self, token=-1, missing=0):
        self.token, self.missing, self.calls = token, missing, []

    def call(self, method, rows, search):
        self.calls.append(rows)
        ids = [[self.token] * (search["new_tokens"] - self.missing)] * len(rows)
        return {
            "seconds": 3,
            "value": {"ids": ids, "first_token": 1} if method == "stream" else ids,
        }


def counting():
    return UnseenText(range(50_000))


def measure(workload, workers, rounds=1):
    run = Run([], [], rounds, threads=1)
    probe = lambda _round: {"value": [1e10, 1e11, 1e12]}  # noqa: E731
    return real_size.measure_workload(run, workload, workers, counting(), probe), run.problems


def test_a_turn_sends_the_whole_history():
    worker = RecordingWorker()
    reply = real_size.perform(CHAT, worker, counting().take(CHAT))
    sent = [row for (row,) in worker.calls]
    assert sent[1] == [*range(1040), *[-1] * 32, *range(1040, 1080)]
    assert list(map(len, sent)) == [CHAT.prompt_length(turn) for turn in range(6)]
    assert reply["seconds"] == 6 * 3


def test_steps_leave_out_the_first_token():
    workload = WORKLOADS["steps-6k"]
    reply = real_size.perform(workload, RecordingWorker(), counting().take(workload))
    assert (reply["seconds"], len(reply["value"][0])) == (2, 65)


def test_engines_read_the_same_text_and_rounds_do_not():
    workers = {"int8": RecordingWorker(), "openvino-int8": RecordingWorker(token=-2)}
    result, problems = measure(WORKLOADS["crowd"], workers, rounds=3)
    assert workers["int8"].calls == workers["openvino-int8"].calls
    assert len({row[0] for rows in workers["int8"].calls for row in rows}) == 3 * 16
    assert result["engines"]["openvino-int8"]["same_first_tokens"] == [0, 3 * 16]
    assert problems == []


def test_only_real_size_has_our_prefix_cache_on():
    setups = [setup for engine in ENGINES.values() for setup in engine.setups]
    assert {s.arguments["prefix_cache"] for s in setups if s.adapter == "ours:Generator"} == {0}
    assert REAL_SIZE_ENGINES[0].setups[0].arguments["prefix_cache"] == "auto"


def test_a_short_answer_is_noticed():
    _, problems = measure(CHAT, {"int8": RecordingWorker(), "openvino-int8": RecordingWorker(0, 1)})
    assert [problem.split(" gave")[0] for problem in problems] == ["OpenVINO GenAI int8 on chat"]


def test_the_prefix_cache_may_not_change_a_token():
    run, workers = Run([], [], 1, 1), {"on": RecordingWorker(1), "off": RecordingWorker(2)}
    real_size.compare_prefix_cache(run, CHAT, workers, counting())
    assert run.problems == ["the prefix cache changed the tokens of chat"]


def test_no_two_passages_of_the_real_text_begin_alike():
    text = UnseenText(reference(SMOL))
    passages = [(load, row) for _ in range(20) for load in REAL_SIZE for row in text.take(load)]
    assert all(len(row) == load.text_length for load, row in passages)
    assert len({row[0] for _, row in passages}) == len(passages)


def test_a_text_that_is_used_up_says_so():
    text = UnseenText([1, 2] * 40)
    assert [text.take(WORKLOADS["short"])[0][0] for _ in range(2)] == [1, 2]
    with pytest.raises(ValueError, match="no unseen passage of 32 tokens"):
        text.take(WORKLOADS["short"])


@pytest.mark.parametrize(
    ("name", "model", "position_size", "length"),
    [("steps-6k", SMOL, 30 * 2 * 192, 6000), ("large-steps-2k", SMOL_1700M, 24 * 2 * 2048, 2048)],
)
def test_a_step_reads_a_byte_for_each_weight_and_cached_value(name, model, position_size, length):
    matrices = model.parameters - (2 * model.decoder_layers + 1) * model.hidden_size
    read = sum(matrices + position_size * (length + step) for step in range(1, 65))
    assert real_size.limit(WORKLOADS[name], Peak(1e9, 1, INFINITE)) == pytest.approx(read / 1e9)


def test_a_chat_computes_each_position_once():
    positions, head = 1000 + 6 * (40 + 32) - 1, 49152 * 960
    body = SMOL_360M.parameters - 65 * 960 - head
    attention = 32 * 2 * 960 * positions * (positions + 1) // 2
    operations = 2 * (body * positions + head * 6 * 32 + attention)
    assert real_size.limit(CHAT, Peak(INFINITE, 1, 1e9)) == pytest.approx(operations / 1e9)


def entry(ours, peer=None):
    seconds = {"int8": ours} | ({"openvino-int8": peer} if peer else {})
    engines = {name: {"seconds": own, "limit": 1, "setting": ""} for name, own in seconds.items()}
    return {"peak": vars(Peak(4e10, 2e11, 8e11, 5e10)), "engines": engines}


def test_the_table_has_ratios_of_medians_and_their_mean():
    entries = {"chat": entry([2, 90, 1], [16, 16, 3]), "short": entry([2], [4])}
    text = report.tables({"real-size": entries})["real-size"]
    assert "| short | 2.00 | 4.00 | 2.00 | 50% |\n| chat | 2.00 | 16.00 | 8.00 | 50% |" in text
    assert "| Geometric mean of 2 | 2.00 | 8.00 | 4.00 | 50% |" in text
    text = report.tables({"real-size": entries | {"crowd": entry([2])}})["real-size"]
    assert "| Geometric mean of 3 | 2.00 |  |  | 50% |" in text


def test_the_prefix_caches_table_leaves_the_first_turn_out_of_its_mean():
    chat = {"on": {"first_token": [[4, 0.1, 0.3]]}, "off": {"first_token": [[4, 4, 6]]}}
    crowd = {"on": {"seconds": [1.01, 2.02]}, "off": {"seconds": [1, 2]}}
    text = report.tables({"prefix-cache": {"chat": chat, "crowd": crowd}})["prefix-cache"]
    assert "| Times as fast | 1.0 | 40.0 | 20.0 | 25.0 |" in text
    assert "| crowd | 1.50 | 2 | +1.0% |" in text


def test_timing_the_first_token_changes_no_token():
    adapter, rows = Generator("distilbert/distilgpt2", threads=1), [[464, 3290]]
    assert adapter.stream(rows, Search(3))[1]["ids"] == adapter.generate(rows, Search(3))[1]


def test_a_prediction_has_its_fault_at_every_tenth_token():
    ids = list(range(100, 121))
    assert prediction.spoiled(ids, "changed")[8:11] == [108, 108, 110]
    assert prediction.spoiled(ids, "inserted")[8:12] == [108, 108, 109, 110]
    assert prediction.spoiled(ids, "missing") == [n for n in ids if n not in (109, 119)]


def test_the_tables_of_predictions_and_long_rows_give_ratios():
    rows = {"float32": {"perplexity": 8, "load": 1}, "int4": {"perplexity": 10, "load": 2}}
    results = {"prediction": {"none": [9, 6, 1], "changed": [2]}, "long-quality": {"a/b": rows}}
    tables = report.tables(results)
    assert tables["prediction"].endswith("| changed | 6.00 | 2.00 | 3.00 |")
    assert tables["long-quality"].endswith("| float32 | 8.00 | 1 |\n| int4 | +25.00% | 2 |")
