"""Options that came after the first release, and the hints for flags that do not exist."""

import json

import pytest

LATER = {"min_p": 1, "n": 3, "max_tokens": 1, "min_tokens": 9, "beam_width": 2}
LATER |= {"max_decoding_length": 1, "min_decoding_length": 9}
SAMPLING = ("--do-sample", "--seed", 1, "--max-new-tokens", 8)


def test_min_p_of_one_leaves_only_the_likeliest_token(run):
    greedy = run("generate", "Hello", "--max-new-tokens", 8)
    assert greedy[0] == 0
    assert run("generate", "Hello", *SAMPLING, "--min-p", 1) == greedy
    assert run("generate", "Hello", *SAMPLING) != greedy


def test_an_alias_is_a_flag(run):
    own = run("generate", "a", "--num-beams", 3, "--num-return-sequences", 2, "--max-length", 4)
    assert own[0] == 0
    assert run("generate", "a", "--beam-width", 3, "--n", 2, "--max-tokens", 4) == own


@pytest.mark.parametrize("words", [("generate", *SAMPLING), ("score",)])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json.dumps({"text": "Hello"} | LATER)),
        ("a.csv", f"text,{','.join(LATER)}\nHello,{','.join(map(str, LATER.values()))}"),
    ],
)
def test_a_field_named_like_a_later_option_is_ignored(run, tmp_path, words, name, content):
    (plain := tmp_path / "a.txt").write_text("Hello")
    (tmp_path / name).write_text(content)
    expected = run(*words, "-i", plain)
    assert expected[0] == 0
    assert run(*words, "-i", tmp_path / name) == expected


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--batch-size", "; the engine forms its own batches, so leave it out"),
        ("--n-predict", "; use --max-new-tokens"),
        ("--compute-type", "; choose --precision when the model is loaded"),
        ("--temprature", "; did you mean --temperature?"),
        ("--top_k", "; did you mean --top-k?"),
        ("--max-output-length", ""),
        ("--top-a", ""),
        ("-n", ""),
        ("--max-new", ""),  # no abbreviation is taken, so a new flag can spoil none
    ],
)
@pytest.mark.parametrize("command", ["generate", "serve"])
def test_a_hint_never_names_a_flag_with_another_meaning(run, command, flag, advice):
    message = f"unknown flag {flag}{advice} (see fast-generation {command} --help)"
    assert run(command, flag) == (2, "", f"fast-generation: error: {message}\n")
