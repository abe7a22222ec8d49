"""CTranslate2's answers, in ids. This runs in the peers' environment."""

import tempfile

import ctranslate2
import transformers


def _continue(engine, tokens, _prefix, limits, options):
    # With alternatives, CTranslate2's limits also count the part of the prompt that it skips.
    skipped = len(tokens) - 1 if options.get("return_alternatives") else 0
    lengths = {"min_length": limits[0] + skipped, "max_length": limits[1] + skipped}
    (result,) = engine.generate_batch(
        [tokens], include_prompt_in_result=False, **lengths, **options
    )
    return result.sequences, result.scores


def _translate(engine, tokens, prefix, limits, options):
    lengths = {"min_decoding_length": limits[0], "max_decoding_length": limits[1]}
    (result,) = engine.translate_batch([tokens], [prefix] if prefix else None, **lengths, **options)
    return result.hypotheses, result.scores


def answer(name, searches, scorings):
    """Each text runs alone: in a batch, CTranslate2's penalties depend on the other prompts."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    two_stacks = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        build = ctranslate2.Translator if two_stacks else ctranslate2.Generator
        engine = build(folder, compute_type="float32", intra_threads=1)

    def tokens(text, special=True):
        return tokenizer.convert_ids_to_tokens(tokenizer.encode(text, add_special_tokens=special))

    def search(text, options):
        options = options | {"return_scores": True, "return_end_token": True}
        limits = options.pop("min_length", 0), options.pop("max_length")
        prefix = tokens(options.pop("prefix", ""), special=False)
        method = _translate if two_stacks else _continue
        rows, scores = method(engine, tokens(text), prefix, limits, options)
        return {"ids": [tokenizer.convert_tokens_to_ids(row) for row in rows], "scores": scores}

    def score(text, target=None):
        # The translator adds the target's end token itself.
        targets = [[tokens(target, special=False)]] if target else []
        return engine.score_batch([tokens(text)], *targets)[0].log_probs

    return {
        "searches": [[search(text, options) for text in texts] for texts, options in searches],
        "scores": [score(*pair) for pair in scorings],
    }
