"""A service with keys of its own: {"source": English} gives {"target": German} from a T5 model."""

import argparse

from fast_generation.serving.paddle_serving import GenerationOp, Service


class TranslationOp(GenerationOp):
    def init_op(self):
        self.task = "translate English to German: "

    def preprocess(self, input_dicts, data_id, log_id):
        (fields,) = input_dicts.values()
        if "source" not in fields:
            return {}, True, 51, "the request has no source"  # 51 to 99 are a product's own errors
        return {"inputs": [self.task + fields["source"]], "num_beams": 4}, False, None, ""

    def postprocess(self, input_dicts, fetch_dict, data_id, log_id):
        return {"target": fetch_dict["results"][0].text}, None, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an export, a checkpoint's folder or a hub name")
    parser.add_argument("config", help="a config.yml with the op `generation`")
    arguments = parser.parse_args()

    class TranslationService(Service):
        def get_pipeline_response(self, read_op):
            return TranslationOp(name="generation", input_ops=[read_op], source=arguments.model)

    service = TranslationService(name="translation")
    service.prepare_pipeline_config(arguments.config)
    service.run_service()


if __name__ == "__main__":
    main()
