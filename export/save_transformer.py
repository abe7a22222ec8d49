"""Exports a trained translation Transformer: `python export/save_transformer.py CONFIG FOLDER`.

CONFIG is the YAML file that PaddleNLP's machine translation example trained it with.
"""

import argparse
from pathlib import Path

import yaml

import fast_generation as fg
from fast_generation.checkpoints import read_pdparams


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", required=True, help="its transformer.pdparams")
    parser.add_argument("--vocabulary", required=True, help="a file with a token a line")
    parser.add_argument("--target-vocabulary", help="default: the same")
    parser.add_argument("--precision", help="default: float32")
    arguments = parser.parse_args()
    config = yaml.safe_load(arguments.config.read_bytes())

    # Training pads the vocabularies, so only the checkpoint knows their sizes.
    state = read_pdparams(arguments.checkpoint)
    source, target = (
        state[f"{side}_word_embedding.word_embedding.weight"].shape[0] for side in ("src", "trg")
    )
    layer = fg.FasterTransformer(
        src_vocab_size=source,
        trg_vocab_size=target,
        max_length=config["max_length"] + 1,
        num_encoder_layers=config["n_layer"],
        num_decoder_layers=config["n_layer"],
        n_head=config["n_head"],
        d_model=config["d_model"],
        d_inner_hid=config["d_inner_hid"],
        dropout=0.0,
        weight_sharing=config["weight_sharing"],
        bos_id=config["bos_idx"],
        eos_id=config["eos_idx"],
        pad_id=config.get("pad_idx"),
        beam_size=config["beam_size"],
        max_out_len=config["max_out_len"],
        decoding_strategy=f"beam_search_{config.get('beam_search_version', 'v1')}",
        rel_len=config.get("use_rel_len", False),
        alpha=config.get("alpha", 0.6),
        diversity_rate=config.get("diversity_rate", 0.0),
        precision=arguments.precision,
    )
    layer.load(arguments.checkpoint)
    vocabularies = (arguments.vocabulary, arguments.target_vocabulary or arguments.vocabulary)
    print("Exported to", fg.export_model(layer, arguments.folder, tokenizer=vocabularies))


if __name__ == "__main__":
    main()
