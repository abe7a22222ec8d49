"""Export folders, as `docs/reference/export-format.md` describes them. They need no Paddle."""

from fast_generation.exports.manifest import is_export
from fast_generation.exports.reading import Export, read_export

__all__ = ["Export", "is_export", "read_export"]
