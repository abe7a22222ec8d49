"""Reads a tokenizer's files: its vocabulary, and the settings that are saved beside it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fast_generation.common.files import LARGEST_VOCABULARY, checked, find_file, read_json

_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "pad", "cls", "sep", "mask"))


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])


@contextmanager
def blaming(what: object) -> Iterator[None]:
    """Turns a library's error, or a Rust panic, into a ValueError that names the damaged file."""
    try:
        yield
    except BaseException as error:
        if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        raise ValueError(f"{what} is damaged ({error})") from error


class TokenizerFiles:
    def __init__(self, folder: Path | None, library: str) -> None:
        self.folder = folder
        self.library = library
        self.config = self.json("tokenizer_config.json")
        described = self.config.get("added_tokens_decoder")
        if described is None or (library == "paddlenlp" and not described):
            self.config |= self.json("special_tokens_map.json")
        if library == "transformers" and not self.config.get("tokenizer_class"):
            self.config["tokenizer_class"] = self.json("config.json").get("tokenizer_class")

    def find(self, *names: str) -> Path | None:
        return find_file(self.folder, names) if self.folder else None

    def path(self, *names: str) -> Path:
        """Returns the first of these files that exists, after checking that it can be read."""
        if (path := self.find(*names)) is None:
            raise ValueError(f"{' or '.join(names)} is missing")
        return checked(path, LARGEST_VOCABULARY)

    def json(self, name: str) -> dict[str, Any]:
        """Returns a JSON file's content, or an empty dict if there is no such file."""
        return read_json(path) if (path := self.find(name)) else {}

    def vocabulary(self) -> dict[str, int]:
        return read_json(self.path("vocab.json"), LARGEST_VOCABULARY)

    def text(self, name: str, largest: int = LARGEST_VOCABULARY) -> str:
        path = checked(self.path(name), largest)
        with blaming(path):
            return path.read_text("utf-8-sig")

    def lines(self, name: str) -> list[str]:
        # splitlines() would also split at tokens such as U+2028.
        return self.text(name).removesuffix("\n").split("\n")

    def special_tokens(self) -> dict[str, str]:
        """By role. A model may have roles of its own, such as Gemma's `boi_token`."""
        named = {role: self.config.get(role) for role in _ROLES}
        if self.library == "transformers":
            named |= {
                k: v for k, v in self.config.items() if k.endswith("_token") and isinstance(v, str)
            }
            for key in ("extra_special_tokens", "model_specific_special_tokens"):
                named |= own if isinstance(own := self.config.get(key), dict) else {}
        return {role: _content(token) for role, token in named.items() if token}

    def extra_special_tokens(self) -> list[str]:
        tokens = self.config.get("additional_special_tokens") or []
        extra = self.config.get("extra_special_tokens") or []
        return [*map(_content, [*tokens, *(extra.values() if isinstance(extra, dict) else extra)])]

    def added_tokens(self) -> dict[int, dict[str, Any]]:
        """Maps each added token's id to the fields of a `tokenizers.AddedToken`."""
        added = {index: {"content": text} for text, index in self.json("added_tokens.json").items()}
        described = self.config.get("added_tokens_decoder", {})
        return added | {int(index): fields for index, fields in described.items()}

    def described_tokens(self) -> list[dict[str, Any]]:
        """Lists the tokens that are saved with settings, such as whether they strip spaces."""
        named = [token for role in _ROLES if isinstance(token := self.config.get(role), dict)]
        return [*self.added_tokens().values(), *named]
