"""A Ray Data stage and a Ray Serve deployment that generate; see `docs/reference/ray.md`."""

try:
    from fast_generation.serving.ray.online import deployment
    from fast_generation.serving.ray.stage import generate
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}: install fast_generation with its [ray] extra", name=error.name
    ) from error

__all__ = ["deployment", "generate"]
