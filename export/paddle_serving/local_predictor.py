"""A plain Paddle Serving op that feeds the graph itself, through `local_predictor` on Paddle 2.6.

{"input_ids": JSON rows} gives {"ids": JSON}, in the wrapper's layout. See `convert.py`.
"""

import argparse
import json

import numpy as np

import fast_generation as fg
from fast_generation.serving.paddle_serving import Service

# isort: split
from paddle_serving_server.pipeline import Op


class GraphOp(Op):
    def preprocess(self, input_dicts, data_id, log_id):
        (fields,) = input_dicts.values()
        feed = {"input_ids": np.array(json.loads(fields["input_ids"]), np.int32)}
        # In a list. For a bare dict Paddle Serving cuts each output's first axis, which here is
        # time, to the size of the batch.
        return [feed], False, None, ""

    def postprocess(self, input_dicts, fetched, data_id, log_id):
        return {"ids": json.dumps(fetched[0]["ids"].tolist())}, None, ""


class GraphService(Service):
    def get_pipeline_response(self, read_op):
        return GraphOp(name="graph", input_ops=[read_op])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("serving_server", help="the folder that convert.py made")
    local = {"client_type": "local_predictor", "model_config": parser.parse_args().serving_server}

    fg.load_op()
    service = GraphService(name="graph")
    # One thread: several would share one predictor, which is not safe.
    op = {"concurrency": 1, "local_service_conf": local}
    service.prepare_pipeline_config(
        yml_dict={"http_port": 18080, "rpc_port": 18090, "op": {"graph": op}}
    )
    service.run_service()


if __name__ == "__main__":
    main()
