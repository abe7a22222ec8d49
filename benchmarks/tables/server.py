"""The tables of the HTTP server's speed and of its soak test."""

from __future__ import annotations

from statistics import median, quantiles

from benchmarks.tables import trust
from benchmarks.tables.markdown import Results, mb, paragraphs, table

_MODES = ("whole", "streamed")


def speed(result: Results) -> str:
    clients = result["clients"]

    def rate(count: str, name: str) -> float:
        return float(int(count) * result["new_tokens"] / median(clients[count][name]))

    replica = (
        [
            count,
            *(f"{rate(count, name):,.0f}" for name in ("generator", *_MODES)),
            f"{int(count) / median(own['whole']):.2f}",
            f"{median(own['whole']):.2f}",
            f"{median(own['first']):.3f}",
            mb(own["resident"]),
        ]
        for count, own in clients.items()
    )
    rates = ["`Generator`, tokens/s", "Server", "Server, streamed"]
    times = ["Requests/s", "Whole answer, s", "First token, s"]
    return paragraphs(
        table(["Clients", *rates, *times, "Memory, MB"], replica),
        table(
            ["A lone request", "New tokens", "Pairs", "Added, ms", "Quartiles"],
            (_added(mode, *entry) for mode in _MODES for entry in result["lone"].items()),
        ),
    )


def _added(mode: str, tokens: str, times: Results) -> list[str]:
    added = [1e3 * (a - b) for a, b in zip(times[mode], times["generator"], strict=True)]
    low, middle, high = quantiles(added, method="inclusive")
    cells = [str(len(added)), f"{middle:.1f}", f"{low:.1f} to {high:.1f}"]
    return [mode, tokens, *cells]


def soak_checks(result: Results) -> list[tuple[str, str, bool]]:
    """Returns the checks of every soak test, and before them that no request was lost."""
    lost = ("Requests neither answered nor refused", str(result["lost"]), not result["lost"])
    return [lost, *trust.soak_checks(result, decimals=2)]


def soak(result: Results) -> str:
    return paragraphs(
        f"In {result['seconds']:.0f} s, {result['answered']:,} requests were answered, "
        f"{result['queue_full']:,} met a full queue, {result['bad']:,} were refused as bad, "
        f"and {result['left']:,} were abandoned.",
        table(["Under overload", "Result"], (cells for *cells, _ in soak_checks(result))),
    )
