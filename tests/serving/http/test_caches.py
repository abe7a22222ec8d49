"""The prefix cache and predictions, as the server's clients see them."""

import json

import pytest

import fast_generation as fg
from tests.serving.http.support import MESSAGES, PROMPT, serving


def test_usage_and_metrics_count_cached_tokens(folder):
    with serving(fg.load(folder, threads=1)) as client, client.openai() as api:
        usages = [
            api.chat.completions.create(
                model="tiny", messages=MESSAGES, max_tokens=2, extra_body={"cache_salt": salt}
            ).usage
            for salt in ("a", "a", "b")
        ]
        hit = usages[0].prompt_tokens - 1
        assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [0, hit, 0]
        assert f"fast_generation_cached_tokens_total {hit}.0" in client.get("/metrics").text


@pytest.mark.parametrize("search", [{"temperature": 0}, {"num_beams": 2}], ids=str)
def test_openais_prediction_changes_only_the_passes(folder, search):
    generator = fg.load(folder, threads=1, draft=None)
    # The first ids are ASCII, whose text gives the same ids again.
    generator = generator.with_defaults(invalid_slices=[slice(94, None)])
    with serving(generator) as client:

        def ask(**fields):
            before, body = generator.stats["passes"], {"prompt": PROMPT, "max_tokens": 12}
            reply = client.post(
                "/v1/completions", content=json.dumps(body | search | fields)
            ).json()
            return reply["choices"][0]["text"], generator.stats["passes"] - before

        text, passes = ask()
        for content in (text, [{"type": "text", "text": part} for part in (text[:3], text[3:])]):
            same, fewer = ask(prediction={"type": "content", "content": content})
            assert same == text
            assert fewer == passes if "num_beams" in search else fewer < passes
        assert ask(prediction={"content": 5}) == (text, passes)
        assert ask(prediction="\ud800")[0] == text
