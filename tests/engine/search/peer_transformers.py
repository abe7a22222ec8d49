"""transformers' answers. This runs in the peers' environment."""

import math

import torch
import transformers


class Margins:
    """The closest call of one search: the least gap between what was kept and what was not."""

    def __init__(self, model):
        self.least = math.inf
        self._keep = model._get_running_beams_for_next_iteration
        model._get_running_beams_for_next_iteration = self._watch_beams

    def note(self, scores, kept):
        ranked = scores.flatten().topk(kept + 1).values.tolist()
        if ranked[-1] > -1e8:
            self.least = min(self.least, ranked[-2] - ranked[-1])

    def _watch_beams(self, **step):
        scores, ended = step["topk_log_probs"], step["next_token_hits_stopping_criteria"]
        self.note(scores, step["num_beams"])
        self.note(scores - 1e9 * ended, step["num_beams"])
        return self._keep(**step)


def _generate(model, margins, ids, options):
    margins.least = math.inf
    beams = options.get("num_beams") or model.generation_config.num_beams or 1
    wanted = options.get("num_return_sequences", 1)
    output = model.generate(
        torch.tensor([ids]),
        attention_mask=torch.ones(1, len(ids), dtype=torch.long),
        **options | {"num_return_sequences": beams},
        return_dict_in_generate=True,
        output_scores=True,
    )
    rows = output.sequences[:, 1 if model.config.is_encoder_decoder else len(ids) :].tolist()
    if beams == 1:
        for scores in output.scores:
            margins.note(scores, 1)
        return {"ids": rows, "scores": None, "margin": margins.least}
    for rank in range(1, min(wanted + 1, beams)):
        margins.note(output.sequences_scores, rank)
    lengths = (output.beam_indices >= 0).sum(1).tolist()
    return {
        "ids": [row[:length] for row, length in zip(rows, lengths)][:wanted],
        "scores": output.sequences_scores.tolist()[:wanted],
        "margin": margins.least,
    }


def answer(name, cases):
    """Each text runs alone, so that no padding is involved."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    two_stacks = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if two_stacks else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    margins = Margins(model)
    answers = []
    for texts, options in cases:
        answers.append([_generate(model, margins, tokenizer(t).input_ids, options) for t in texts])
    return answers
