"""probe_service.py CONFIG: a subclass of the op that shows its state, and obeys the key `act`."""

import os
import sys
import threading
import time
from pathlib import Path

from fast_generation.serving.paddle_serving import GenerationOp, Service


class ProbeOp(GenerationOp):
    def init_op(self):
        if Path("fail").exists():
            raise FileNotFoundError("no word list")
        self.meeting = threading.Barrier(4)

    def preprocess(self, input_dicts, data_id, log_id):
        fields = dict(*input_dicts.values())
        act = fields.pop("act", None)
        if act == "skip":
            return {"results": []}, True, None, ""
        feed, *rest = super().preprocess({"request": fields}, data_id, log_id)
        return feed | {"callback": getattr(self, act) if act else None}, *rest

    def postprocess(self, input_dicts, fetch_dict, data_id, log_id):
        fields, *rest = super().postprocess(input_dicts, fetch_dict, data_id, log_id)
        passes = self.generator._engine.info()["passes"]
        return fields | {"passes": str(passes), "pid": str(os.getpid())}, *rest

    def meet(self, step):
        if step.step == 0:
            self.meeting.wait(180)

    def dawdle(self, step):
        time.sleep(0.1)

    def crash(self, step):
        raise ZeroDivisionError("in a subclass")

    def hold(self, step):
        Path("held").touch()
        while not Path("released").exists():
            time.sleep(0.02)


class ProbeService(Service):
    def get_pipeline_response(self, read_op):
        return ProbeOp("probe", [read_op], retry=1, load={"draft": None})


if __name__ == "__main__":
    service = ProbeService("probe")
    service.prepare_pipeline_config(sys.argv[1])
    service.run_service()
