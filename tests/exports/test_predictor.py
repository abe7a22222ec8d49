"""Each of the thirteen classes, saved in both ways and run in a process without PaddleNLP."""

import functools
import pickle
import sys
import threading

import numpy as np
import paddle
import pytest
from paddle.inference import Config
from paddle.static import InputSpec

import fast_generation as fg
from fast_generation.exports import read_export
from tests.exports.fresh_process import predictor_of
from tests.exports.support import GPT_EXPORT, T5_EXPORT, cases_of, copy_of, output_of
from tests.support import tiny_paddle as tiny
from tests.support.tiny_paddle import BOS, EOS, PAD
from tests.wrappers import harness

IS_PADDLE_2 = paddle.__version__.startswith("2.")
OWN, OTHER = (GPT_EXPORT, T5_EXPORT) if IS_PADDLE_2 else (T5_EXPORT, GPT_EXPORT)
WAYS = ["predictor_of", "loaded_layer_of"]
BATCHES = [harness.ROWS, tiny.prompts([13], seed=3), tiny.prompts([3, 11, 4, 4, 6, 2, 8], seed=4)]
TRANSFORMERS = ("FasterTransformer", "TransformerGenerator")

IDS, MASK = ([None, None], "int32"), ([None, 1, None, None], "float32")
FLAT, COLUMN = ([None], "int32"), ([None, 1], "int32")
BEAM = "beam_search"
# Positional arguments, in the manner of the export scripts that came with FastGeneration.
SPECS = {
    "gpt": [IDS, None, None, 1, 0.0, 8, EOS, EOS, PAD, None, 1.0],
    "opt": [IDS, FLAT, None, 1, 0.0, 8, BOS, EOS, PAD, None, 1.0],
    "gptj": [IDS, COLUMN, None, 1, 0.0, 2, 8, BOS, EOS, PAD, None, 1.0, 1.2, "sampling", 2],
    "codegen": [IDS, None, None, 1, 0.0, 0, 8, BOS, EOS, PAD, None, 1.0, 1.0, "greedy_search"],
    "bart": [IDS, None, None, 5, 4, 1.0, 1.0, BEAM, BOS, EOS, PAD, EOS, 0, 8, 0.0, 0.0],
    "mbart": [IDS, None, None, COLUMN, 5, 4, 1.0, BEAM, BOS, EOS, PAD, BOS, 8],
    "pegasus": [IDS, None, COLUMN, 1, 8, 5, BEAM, BOS, BOS, EOS, PAD, 0.0, 0.6, 4, 1.0],
    "t5": [IDS, None, None, 8, 0, 4, 1.0, 5, BEAM, None, None, EOS, PAD, 0.0, 1.0, 1],
    "unimo": [IDS, IDS, MASK, FLAT, 8, 1, 1, 1.0, 4, "sampling", BOS, EOS, PAD, 0.0, 1.0, 1],
    "miro": [IDS, IDS, MASK, COLUMN, 8, 1, 1, 1.0, 5, BEAM, BOS, EOS, PAD],
    "unified-roles": [IDS, IDS, MASK, FLAT, IDS, IDS, 8, 1, 4, 1.0, BEAM, BOS, EOS, PAD, 5],
    "FasterTransformer": [IDS, IDS],
    "TransformerGenerator": [IDS],
}


def five_beams(name):
    """The Transformers get theirs from the constructor."""
    return (
        {} if name in TRANSFORMERS else {"decode_strategy": BEAM, "num_beams": 5, "max_length": 8}
    )


def build(name):
    if name not in TRANSFORMERS:
        return harness.wrap(name)
    extra = {"beam_search_version": "v2", "output_time_major": False} if name[0] == "T" else {}
    layer = getattr(fg, name)(**tiny.TRANSFORMER_ARGUMENTS, beam_size=5, max_out_len=8, **extra)
    layer.load(state_dict=tiny.shared("transformer").state_dict())
    return layer


dynamic = functools.cache(build)


def tensors_for(name, rows):
    """Every tensor that some `forward` takes."""
    if name not in TRANSFORMERS:
        batch = {k: v.numpy() for k, v in harness.inputs(tiny.shared(name), rows).items()}
    else:
        batch = {"src_word": harness.pad(rows)}
    batch["seq_len"] = np.array([len(row) for row in rows])
    batch["forced_bos_token_id"] = batch["trg_word"] = np.arange(9, 9 + len(rows))[:, None]
    return {k: v if k == "attention_mask" else v.astype(np.int32) for k, v in batch.items()}


def positional_call(name, rows):
    """The feed of the graph that `SPECS` describes, and the same call's arguments."""
    tensors, feed, arguments = tensors_for(name, rows), {}, []
    for key, spec in zip(
        getattr(dynamic(name), "_signature", ["src_word", "trg_word"]), SPECS[name]
    ):
        if isinstance(spec, tuple):
            feed[key] = tensors[key].reshape(-1, 1) if spec is COLUMN else tensors[key]
        arguments.append(paddle.to_tensor(feed[key]) if key in feed else spec)
    return feed, arguments


def exported_feed(name, rows, folder):
    tensors = tensors_for(name, rows)
    return {key: tensors[key] for key in read_export(folder).manifest["graph"]["inputs"]}


def arrays(result):
    return [np.array(one) for one in (result if isinstance(result, tuple) else [result])]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("graphs")


@pytest.fixture(scope="module")
def results(folder):
    """Results by (graph, way), a list of outputs for each feed."""
    jobs = {}
    for name, specs in SPECS.items():
        export = fg.export_model(dynamic(name), folder / "made" / name, **five_beams(name))
        export = export.rename(folder / name)
        jobs[export / "model"] = [exported_feed(name, rows, export) for rows in BATCHES]

        layer, saved = build(name), folder / f"{name}-saved"
        layer.eval()
        specs = [InputSpec(*spec) if isinstance(spec, tuple) else spec for spec in specs]
        paddle.jit.save(paddle.jit.to_static(layer, input_spec=specs), str(saved))
        jobs[saved] = [positional_call(name, rows)[0] for rows in BATCHES]

    paddle.seed(1)  # which must not reach the graphs
    sampling = {"decode_strategy": "sampling", "top_k": 0, "min_length": 16, "max_length": 16}
    fg.export_model(dynamic("t5"), folder / "layer-draws", **sampling)
    fg.export_model(tiny.shared("gpt"), folder / "model-draws", **sampling)
    fg.export_model(tiny.shared("gpt"), folder / "seeded", seed=7, **sampling)
    specs = [InputSpec(*IDS), None, None, 16, 16, 0]
    paddle.jit.save(paddle.jit.to_static(build("t5"), input_spec=specs), str(folder / "draws"))
    for prefix in ("layer-draws/model", "model-draws/model", "seeded/model", "draws"):
        jobs[folder / prefix] = [{"input_ids": harness.pad(harness.ROWS).astype(np.int32)}] * 3

    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    output_of("-m", "tests.exports.fresh_process", folder / "jobs", folder / "results")
    return pickle.loads((folder / "results").read_bytes())


@pytest.mark.parametrize("name", SPECS)
def test_positional_input_specs_give_the_dynamic_result(name, folder, results):
    expected = [arrays(dynamic(name)(*positional_call(name, rows)[1])) for rows in BATCHES]
    for way in WAYS:
        np.testing.assert_equal(results[folder / f"{name}-saved", way], expected)


@pytest.mark.parametrize("name", SPECS)
def test_an_export_gives_each_row_its_five_beams(name, folder, results):
    def run(rows):
        feed = exported_feed(name, rows, folder / name)
        return arrays(dynamic(name)(**feed, **five_beams(name), return_scores=True))

    for way in WAYS:
        np.testing.assert_equal(results[folder / name / "model", way], list(map(run, BATCHES)))

    rows, (ids, scores) = BATCHES[-1], results[folder / name / "model", "predictor_of"][-1]
    time_axis = 1 if name == "TransformerGenerator" else 0
    slots = 5 if name == "FasterTransformer" else 10
    assert (ids.dtype, scores.dtype) == (np.int32, np.float32)
    time_major = np.moveaxis(ids, time_axis, 0)
    assert time_major.shape[1:] == scores.shape == (len(rows), slots)
    best = read_export(folder / name).sequences(ids)
    for index, row in enumerate(rows):
        own_ids, own_scores = run([row])
        own, among = np.moveaxis(own_ids, time_axis, 0)[:, 0], time_major[:, index]
        np.testing.assert_equal(among[: len(own)], own)
        assert (among[len(own) :] == EOS).all()
        assert best[index] == [harness.until_end(among[:, 0].tolist())]
        np.testing.assert_equal(scores[index], own_scores[0])


@pytest.mark.parametrize("name", [name for name in SPECS if name not in tiny.PREFIX_LMS])
def test_load_searches_as_the_exported_layer_does(name, folder, results):
    export, rows = read_export(folder / name), BATCHES[-1]
    ids, scores = predictor_of(folder / name / "model")(export.feed(rows))
    generated = fg.load(folder / name).generate(rows)
    assert [[result.ids] for result in generated] == export.sequences(ids)
    assert [result.score for result in generated] == pytest.approx(scores[:, 0])


@pytest.mark.parametrize("prefix", ["layer-draws/model", "model-draws/model", "draws"])
def test_unseeded_sampling_differs_between_calls_and_processes(prefix, folder, results):
    feed = {"input_ids": harness.pad(harness.ROWS).astype(np.int32)}
    runs = [predictor_of(folder / prefix)(feed)]
    runs += [run for way in WAYS for run in results[folder / prefix, way]]
    assert len({run[0].tobytes() for run in runs}) == 7


def test_a_seed_is_kept(folder, results):
    expected = [[result.ids] for result in fg.load(folder / "seeded").generate(harness.ROWS)]
    runs = [run for way in WAYS for run in results[folder / "seeded/model", way]]
    assert [read_export(folder / "seeded").sequences(ids) for ids, _ in runs] == [expected] * 6


def test_without_the_op_paddle_raises_and_works_after_load_op(results):
    cause = "(fast_generation) is not registered" if IS_PADDLE_2 else "op [] kernel output args"
    assert [cause in message for message in results["without the op"]] == [True, True]


def test_a_predictor_outlives_bad_input():
    fg.load_op()
    export, predict, cases = read_export(OWN), predictor_of(OWN / "model"), cases_of(OWN)
    assert predict.predictor.get_input_names() == ["input_ids"]
    assert predict.predictor.get_output_names() == ["ids", "scores"]
    with pytest.raises(ValueError, match="1000"):
        predict({"input_ids": np.full((2, 3), 1000, np.int32)})
    ids, _ = predict(export.feed([case["prompt"] for case in cases]))
    assert export.sequences(ids) == [[case["ids"]] for case in cases]


def test_the_op_releases_the_gil():
    fg.load_op()
    predict = predictor_of(OWN / "model")
    predict(read_export(OWN).feed(harness.ROWS * 8))
    started, seen, runs = threading.Event(), [], []

    def work():
        started.set()
        while not seen and len(runs) < 5000:
            runs.append(predict.predictor.run())

    worker, interval = threading.Thread(target=work), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that the worker keeps the GIL unless it gives it up
    try:
        worker.start()
        started.wait()
        seen.append(len(runs))
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen[0] < 5000


def load_static(prefix):
    paddle.enable_static()
    try:
        paddle.static.load_inference_model(str(prefix), paddle.static.Executor())
    finally:
        paddle.disable_static()


LOADERS = {
    "Config": lambda prefix: predictor_of(prefix),
    "set_model": lambda prefix: Config().set_model(f"{prefix}.json", f"{prefix}.pdiparams"),
    "jit.load": lambda prefix: paddle.jit.load(path=str(prefix)),
    "load_inference_model": load_static,
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", ["model.pdiparams", "manifest.json", "graph"])
def test_paddles_loaders_refuse_a_damaged_export(loader, name, tmp_path):
    fg.load_op()
    copy = copy_of(OWN, tmp_path)
    path = read_export(copy).graph_file if name == "graph" else copy / name
    whole = path.read_bytes()
    for damaged in (whole[:-3], whole[:-3] + b"abc", b""):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=rf"{path.name} was (trunc|alter).* export the model"):
            LOADERS[loader](copy / "model")


def test_another_paddles_export_is_refused_until_it_is_converted(tmp_path):
    fg.load_op()
    with pytest.raises(ValueError, match="another format.*fast-generation export"):
        paddle.jit.load(str(OTHER / "model"))
    absent = OWN / ("model.json" if IS_PADDLE_2 else "model.pdmodel")
    with pytest.raises(ValueError, match=f"the graph is {read_export(OWN).graph_file}"):
        Config(str(absent), str(OWN / "model.pdiparams"))

    converted, cases = read_export(fg.export_model(OTHER, tmp_path / "new")), cases_of(OTHER)
    feed = converted.feed([case["prompt"] for case in cases])
    ids, _ = predictor_of(converted.folder / "model")(feed)
    assert converted.sequences(ids) == [[case["ids"]] for case in cases]
    if IS_PADDLE_2:
        with pytest.raises(ValueError, match="another format"):
            predictor_of(OTHER / "model")  # which would crash
    else:
        np.testing.assert_equal(predictor_of(OTHER / "model")(feed)[0], ids)
