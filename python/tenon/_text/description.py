"""What a decoder's file has beside the program. docs/generation.md gives the format."""

import dataclasses
import json
import os
import zipfile
from typing import Any

from tenon._native import GraphSyntaxError

_DESCRIPTION = "tenon_decoder.json"
_TOKENISER = "tokenizer.json"
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Description:
    context: int
    vocabulary: int
    cache_dtype: str
    cache_shapes: list[list[int]]
    end_tokens: list[int]
    chat_template: str | None = None
    # The template's variables, such as `bos_token`.
    special_tokens: dict[str, Any] = dataclasses.field(default_factory=dict)

    def extra_files(self, tokeniser: str | None) -> dict[str, str]:
        """For `torch.export.save`."""
        own = json.dumps({"version": _VERSION, **dataclasses.asdict(self)})
        return {_DESCRIPTION: own, **({_TOKENISER: tokeniser} if tokeniser else {})}


def read_description(path: str | os.PathLike[str]) -> tuple[Description, bytes | None]:
    """Also gives the tokeniser, if there is one. It does not use `Graph.extra_files`, so that the
    wrong file is refused before its weights are read."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {name.partition("/extra/")[2]: name for name in archive.namelist()}
            fields = json.loads(archive.read(entries[_DESCRIPTION]))
            tokeniser = archive.read(entries[_TOKENISER]) if _TOKENISER in entries else None
        if (version := fields.pop("version")) != _VERSION:
            raise NotImplementedError(f"{path} has a decoder of version {version}; upgrade Tenon")
        return Description(**fields), tokeniser
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, AttributeError) as error:
        raise GraphSyntaxError(
            f"{path} is not a file from tenon.export_decoder, or is damaged ({error})"
        ) from error
