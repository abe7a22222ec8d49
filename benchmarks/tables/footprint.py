"""The tables of memory and load time, with their bounds."""

from __future__ import annotations

from statistics import median

from benchmarks.tables.markdown import Results, mb, met, short, table
from benchmarks.workloads import GPT2

_BASE = 150e6
_BYTES_A_PARAMETER = {"float32": 4.6, "bfloat16": 2.3, "float16": 2.3, "int8": 1.3, "int4": 0.9}
_PEAK_BYTES_A_PARAMETER = 2.2 * 4  # this bound applies only to float32


def memory(models: Results) -> str:
    rows = []
    for model, precisions in models.items():
        for precision, own in precisions.items():
            bound = _BASE + _BYTES_A_PARAMETER[precision] * own["parameters"]
            most = _PEAK_BYTES_A_PARAMETER * own["parameters"]
            peak = [mb(most), met(own["peak"] <= most)] if precision == "float32" else ["", ""]
            resident = [mb(own["resident"]), mb(bound), met(own["resident"] <= bound)]
            start = [short(model), precision, f"{own['seconds']:.1f}"]
            rows.append([*start, *resident, mb(own["peak"]), *peak, mb(own["in_use"])])
    header = ["Model", "Precision", "`load`, s", "After it, MB", "At most", "Met"]
    return table([*header, "Peak", "At most", "Met", "After a call"], rows)


def loading(models: Results) -> str:
    rows = []
    for name, loads in models.items():
        ours, theirs = map(median, loads.values())
        verdict = ["3", met(ours <= 3 * theirs)] if name == GPT2.name else ["", ""]
        rows.append([short(name), *(f"{x:.2f}" for x in (ours, theirs, ours / theirs)), *verdict])
    return table(["Model", "`load`, s", "CTranslate2, s", "Ratio", "At most", "Met"], rows)


def cache(result: Results) -> str:
    return table(
        ["Length limit", "Tokens", "Their keys and values, MB", "Cache", "Growth of the process"],
        (
            [str(case["limit"]), f"{case['tokens']:,}"]
            + [mb(case[key]) for key in ("needed", "cache", "growth")]
            for case in result["cases"]
        ),
    )
