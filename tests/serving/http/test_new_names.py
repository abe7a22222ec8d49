"""Options and aliases that came after the first release, as fields."""

import pytest

import fast_generation as fg
from tests.serving.http.support import PROMPT, serving, write_model


def greedy(generator, tokens=16):
    return [generator.generate(PROMPT, max_new_tokens=tokens)[0].text]


@pytest.mark.parametrize("fields", [{"min_p": 1}, {"min_p": 0.05, "temperature": 0}])
def test_min_p_leaves_the_likeliest_token(client, tiny, fields):
    assert client.texts(prompt=PROMPT, seed=1, **fields) == greedy(tiny)
    assert client.texts(prompt=PROMPT, seed=1) != greedy(tiny)


def test_min_p_turns_sampling_on_as_top_p_does(tmp_path, tiny):
    with serving(fg.load(write_model(tmp_path, num_beams=2), threads=1)) as client:
        assert client.texts(prompt=PROMPT, min_p=1) == greedy(tiny)


def test_min_p_as_the_servers_default(tiny):
    with serving(tiny, defaults={"min_p": 1}) as client:
        assert client.texts(prompt=PROMPT, seed=1) == greedy(tiny)
        assert client.texts(prompt=PROMPT, seed=1, min_p=0) != greedy(tiny)


def test_max_tokens_and_n_keep_openais_rules(client, tiny):
    cold = {"prompt": PROMPT, "temperature": 0}
    assert client.texts(**cold, n=2, best_of=3, max_tokens=4) == greedy(tiny, 4) * 2
    assert client.texts(**cold, max_tokens=4, max_new_tokens=4) == greedy(tiny, 4)
    assert client.texts(**cold, n=None, max_tokens=None) == greedy(tiny)
    assert client.texts(**cold, max_decoding_length=4) == greedy(tiny, 4)
