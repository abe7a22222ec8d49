"""FasterTransformer and TransformerGenerator, which build and load their own model."""

import numpy as np
import paddle
import pytest
from paddlenlp.transformers import InferTransformerModel, TransformerModel

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.support.reference_search import decode
from tests.support.tiny_paddle import BOS, EOS, PAD
from tests.support.tiny_paddle import TRANSFORMER_ARGUMENTS as ARGUMENTS
from tests.wrappers.harness import ROWS, pad, sequences, until_end
from tests.wrappers.test_layouts import assert_slots

SOURCE = paddle.to_tensor(pad(ROWS))
MODEL = tiny.shared("transformer")


def build(name="transformer", **keywords):
    sharing = {"weight_sharing": name == "transformer-shared", "max_out_len": 7}
    fast = fg.FasterTransformer(**ARGUMENTS | sharing | keywords)
    fast.set_state_dict(tiny.shared(name).state_dict())
    return fast


def search(model, row, **options):
    """The arguments of the NumPy search, over the model's own layers."""

    def next_logits(tokens):
        # `forward` would give a generated pad id position 0, which no search of PaddleNLP's does.
        source, target = paddle.to_tensor([row]), paddle.to_tensor([tokens])
        states = model.transformer(
            model.src_word_embedding(source) + model.src_pos_embedding(paddle.arange(len(row))),
            model.trg_word_embedding(target) + model.trg_pos_embedding(paddle.arange(len(tokens))),
            tgt_mask=model.transformer.generate_square_subsequent_mask(len(tokens)),
        )
        return model.linear(states).numpy()[0, -1]

    common = {"prompt": [BOS], "eos_token_id": [EOS], "max_new_tokens": 7}
    return common | {"next_logits": next_logits} | options


def greedy(model, rows=ROWS, **options):
    return [list(decode(**search(model, row, **options)).hypotheses[0].ids) for row in rows]


def test_every_default_works():
    required = list(ARGUMENTS.values())[:10]
    fast, generator = fg.FasterTransformer(*required), fg.TransformerGenerator(*required)
    assert isinstance(fast, TransformerModel)
    assert isinstance(generator.transformer, fg.FasterTransformer)
    assert fast(SOURCE).shape[1:] == generator(SOURCE).shape[1:] == [4, 4]


@pytest.mark.parametrize("name", ["transformer", "transformer-shared"])
@pytest.mark.parametrize(("strategy", "rule"), [("beam_search", "v1"), ("beam_search_v2", "v2")])
def test_beam_searches_with_forced_words(name, strategy, rule):
    fast = build(name, decoding_strategy=strategy, beam_size=3, alpha=1.2, diversity_rate=-0.3)
    options = {"beam_rule": rule, "num_beams": 3, "length_penalty": 1.2, "diversity_rate": 0.3}
    prefixes = [[9, BOS, 10], [], [11]]  # the pad id ends a prefix, and the start token does not
    result = fast(SOURCE[:3], paddle.to_tensor(pad(prefixes), "int32"), return_scores=True)
    model = tiny.shared(name)
    assert_slots(result, [search(model, r, prefix=p, **options) for r, p in zip(ROWS, prefixes)])


@pytest.mark.parametrize(
    "keywords",
    [
        {"decoding_strategy": "greedy_search"},
        {"decoding_strategy": "topk_sampling"},
        {"decoding_strategy": "topp_sampling", "topk": 0, "topp": 1e-8},
        {"decoding_strategy": "sampling", "topk": 65, "topp": 1e-8},
    ],
)
def test_the_narrowest_sampling_is_greedy(keywords):
    fast = build(**keywords)
    assert sequences(fast(SOURCE)) == greedy(MODEL)
    assert sequences(fast(SOURCE, paddle.full([4, 1], 9, "int32"))) == greedy(MODEL, prefix=[9])


def test_rel_len_adds_the_padded_width():
    assert build(rel_len=True, max_out_len=2)(SOURCE, min_length=50).shape == [2 + 9, 4, 4]


def test_decoding_starts_from_the_encoders_output():
    fast = build()
    embedded = MODEL.src_word_embedding(SOURCE) + MODEL.src_pos_embedding(paddle.arange(9))
    bias = (SOURCE == PAD).astype("float32").unsqueeze([1, 2]) * -1e9
    lengths = paddle.to_tensor([len(row) for row in ROWS], "int32")
    ids = fast.decoding(
        enc_output=MODEL.transformer.encoder(embedded, bias), memory_seq_lens=lengths
    )
    assert ids.tolist() == fast(SOURCE).tolist()


@pytest.mark.parametrize("sharing", [False, True])
def test_load_zeroes_the_targets_start_token_and_edits_nothing(sharing, tmp_path):
    model = tiny.build("transformer", weight_sharing=sharing)
    state = {name: value.numpy() for name, value in model.state_dict().items()}
    original = {name: value.copy() for name, value in state.items()}
    paddle.save(model.state_dict(), str(tmp_path / "model.pdparams"))

    model.trg_word_embedding = type(model.trg_word_embedding)(tiny.VOCAB, tiny.HIDDEN, PAD)
    zeroed = state["trg_word_embedding.word_embedding.weight"].copy()
    zeroed[BOS] = 0
    model.trg_word_embedding.word_embedding.weight.set_value(zeroed)
    rows = [[BOS, *row] for row in ROWS]
    for source in ({"state_dict": state}, {"init_from_params": tmp_path / "model.pdparams"}):
        fast = fg.FasterTransformer(**ARGUMENTS | {"weight_sharing": sharing, "max_length": 20})
        fast.load(**source)
        ids = fast(pad(rows), decode_strategy="greedy_search", max_length=7)
        assert sequences(ids) == greedy(model, rows)
    np.testing.assert_equal(state, original)


def test_a_bad_checkpoint_is_refused_and_changes_nothing():
    fast, state = build(), dict(tiny.build("transformer", seed=1).state_dict())
    before = fast(SOURCE).tolist()
    with pytest.raises(ValueError, match="init_from_params and state_dict"):
        fast.load()
    with pytest.raises(ValueError, match=r"linear.weight .*\[2, 2\]"):
        fast.load(state_dict=state | {"linear.weight": np.zeros((2, 2))})
    del state["linear.weight"]
    with pytest.raises(ValueError, match="lacks linear.weight"):
        fast.load(state_dict=state)
    fast.refresh()
    assert fast(SOURCE).tolist() == before


def test_the_generator_can_be_batch_major():
    generator = fg.TransformerGenerator(
        **ARGUMENTS, max_out_len=7, beam_search_version="v2", output_time_major=False
    )
    generator.set_state_dict({f"transformer.{k}": v for k, v in MODEL.state_dict().items()})
    expected = build(decoding_strategy="beam_search_v2")(SOURCE)
    assert generator(SOURCE).tolist() == expected.transpose([1, 0, 2]).tolist()


@pytest.mark.parametrize("keywords", [{"use_ft": False}, {"activation": "gelu"}])
def test_the_generator_can_hold_paddlenlps_own_model(keywords):
    arguments = ARGUMENTS | {"max_out_len": 5, "beam_search_version": "v2"}
    generator = fg.TransformerGenerator(**arguments, **keywords)
    generator.load(state_dict=MODEL.state_dict())
    generator.eval()
    own = InferTransformerModel(**arguments, **keywords, output_time_major=True)
    own.set_state_dict(MODEL.state_dict())
    own.eval()
    assert generator(SOURCE).tolist() == own(SOURCE).tolist()


def test_paddlenlps_own_v1_runs_and_is_the_fused_v1():
    own = fg.TransformerGenerator(**ARGUMENTS, max_out_len=6, use_ft=False)  # it takes a step more
    own.load(state_dict=MODEL.state_dict())
    own.eval()
    assert sequences(own(SOURCE)) == sequences(build()(SOURCE))


@pytest.mark.parametrize(
    "keywords", [{"max_out_len": 500}, {"topk": -1, "decoding_strategy": "topk_sampling"}]
)
def test_a_refusal_names_the_constructors_argument(keywords):
    name, value = next(iter(keywords.items()))
    with pytest.raises(ValueError, match=f"{name} is {value}"):
        build(**keywords)(SOURCE)


def test_the_best_beam_of_v2_is_paddlenlps_without_a_length_penalty():
    """With one, PaddleNLP's own v2 counts lengths differently from its fused search."""
    arguments = ARGUMENTS | {"max_out_len": 7, "alpha": 0.0}
    own = InferTransformerModel(**arguments, beam_search_version="v2")
    own.set_state_dict(MODEL.state_dict())
    own.eval()
    found = sequences(build(decoding_strategy="beam_search_v2", alpha=0.0)(SOURCE))
    expected = [until_end(own(paddle.to_tensor([row]))[0, 1:, 0].tolist()) for row in ROWS]
    assert [slots[0] for slots in found] == expected


@pytest.mark.parametrize(
    ("class_name", "keywords"),
    [
        ("FasterTransformer", {"decoding_strategy": "best"}),
        ("FasterTransformer", {"use_fp16_encoder": True, "enable_fast_encoder": True}),
        ("TransformerGenerator", {"beam_search_version": "v7"}),
        ("TransformerGenerator", {"beam_width": 3}),
        ("TransformerGenerator", {"diversity_rate": 0.5, "use_ft": False}),
        ("TransformerGenerator", {"rel_len": True, "use_ft": False}),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(class_name, keywords):
    with pytest.raises((TypeError, ValueError), match=next(iter(keywords))):
        getattr(fg, class_name)(**ARGUMENTS, **keywords)


def test_model_parallelism_is_one_process(monkeypatch):
    fg.enable_ft_para()
    fg.enable_ft_para(1, 1, layer_para_batch_size=4)
    conf, state = fg.get_ft_para_conf(), {}
    assert (conf.no_para, conf.world_size, conf.rank, conf.layer_para_batch_size) == (True, 1, 0, 4)
    assert conf.fit_partial_model(MODEL, state) is state
    for name in ("tensor_para_size", "layer_para_size"):
        with pytest.raises(ValueError, match=f"{name} is 2"):
            fg.enable_ft_para(**{name: 2})
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    with pytest.raises(ValueError, match="tensor_para_size is 4"):
        fg.enable_ft_para()
