"""Python reads the engine's rules and limits from the engine."""

from dataclasses import fields

from fast_generation.engine import rules

NAMES = ["transformers", "paddlenlp", "v1", "v2", "v3", "opennmt", "glm", "ctranslate2"]


def test_beam_rules_come_in_the_order_of_the_table():
    assert list(rules.beam_rules()) == NAMES


def test_each_trait_belongs_to_these_beam_rules():
    holders = {
        trait.name: [name for name, rule in rules.beam_rules().items() if getattr(rule, trait.name)]
        for trait in fields(rules.BeamRule)
    }
    assert holders == {
        "penalises_length": ["transformers", "paddlenlp", "v2", "v3", "glm", "ctranslate2"],
        "has_early_stopping": ["transformers", "paddlenlp", "v3"],
        "has_groups": ["transformers", "paddlenlp", "v2", "v3", "opennmt", "glm", "ctranslate2"],
        "draws": ["glm"],
        "greedy_with_one_beam": ["transformers", "paddlenlp", "ctranslate2"],
        "sees_only_new_tokens": ["ctranslate2"],
    }


def test_each_precision_has_these_drafts():
    assert [(name, rules.drafts(name)) for name in rules.precisions()] == [
        ("float32", ("int8", "int4")),
        ("bfloat16", ("int4",)),
        ("float16", ("int4",)),
        ("int8", ()),
        ("int4", ()),
    ]


def test_the_heads_gain_is_the_nearest_norm():
    assert rules.head_gains(12) == [
        "head.norm.weight",
        "decoder.final_norm.weight",
        "decoder.layers.11.ffn.norm.weight",
    ]


def test_limits():
    assert rules.limits() == rules.Limits(
        threads=256,
        length=1_048_576,
        top_log_probs=20,
        layers=1024,
        heads=512,
        head_size=512,
        width=262_144,
        rows=16_777_216,
        tuned_prefix=4096,
    )
