"""Export folders, as `docs/export.md` describes them. Reading one needs no Paddle."""

import zlib  # noqa: F401  Before the modules that import Paddle, which in 2.6 crashes otherwise.

from fast_generation.exports.defaults import ChosenDefaults, choose_defaults
from fast_generation.exports.manifest import is_export
from fast_generation.exports.reading import Export, read_export

__all__ = ["ChosenDefaults", "Export", "choose_defaults", "is_export", "read_export"]
