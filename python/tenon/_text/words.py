"""Between text and tokens, by way of the packages `tokenizers` and `jinja2`."""

import datetime
import functools
import importlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tenon._core.trees import map_leaves
from tenon._text.description import Description

Message = Mapping[str, Any]

_CONTEXT_TOKENS = 8
_ZERO_WIDTH_SPACE = "\u200b"


def _package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"text needs the package {error.name}: pip install tokenizers jinja2"
        ) from error


class Words:
    def __init__(self, description: Description, tokeniser: bytes) -> None:
        self._description = description
        self._tokeniser = _package("tokenizers").Tokenizer.from_buffer(tokeniser)
        self._tokeniser.no_truncation()
        self._tokeniser.no_padding()

    def encode(self, text: str) -> list[int]:
        return list(self._tokeniser.encode(text).ids)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """Up to where the assistant's answer starts."""
        if not all(isinstance(x, Mapping) and "role" in x for x in messages):
            raise TypeError("each message must be a dict with a 'role' and its 'content'")
        text = self._template.render(
            messages=map_leaves(self._as_plain_text, list(map(dict, messages))),
            add_generation_prompt=True,
            tools=None,
            documents=None,
            **self._description.special_tokens,
        )
        return list(self._tokeniser.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Iterable[int], before: Sequence[int]) -> Iterator[str]:
        """A token that is only part of a character gives nothing until the rest has come. Whether
        the first has a space in front depends on those `before` it."""
        context, waiting = list(before[-_CONTEXT_TOKENS:]), []
        if self._tokeniser.decode(context).endswith("\ufffd"):  # it would wait for the rest of that
            context = []
        stream = _package("tokenizers.decoders").DecodeStream(context, skip_special_tokens=True)
        for token in tokens:
            waiting.append(token)
            if text := stream.step(self._tokeniser, token):
                waiting.clear()
                yield text
        if text := self._tokeniser.decode(waiting):
            yield text

    def _as_plain_text(self, value: Any) -> Any:
        """A message that spells a special token must not end its own turn, or start another's."""
        if not isinstance(value, str):
            return value
        return self._special.sub(_ZERO_WIDTH_SPACE, value)

    @functools.cached_property
    def _special(self) -> re.Pattern[str]:
        """Matches after the first character of each special token."""
        added = self._tokeniser.get_added_tokens_decoder().values()
        texts = [x.content for x in added if x.special and len(x.content) > 1]
        places = (f"(?<={re.escape(x[0])})(?={re.escape(x[1:])})" for x in texts)
        return re.compile("|".join(places) or "(?!)")

    @functools.cached_property
    def _template(self) -> Any:
        """It is part of the file, so it runs in a sandbox. Templates are written for the settings
        and the functions that `transformers` gives them."""
        if self._description.chat_template is None:
            raise ValueError("this model has no chat template; give it a text to continue")
        environment = _package("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        environment.globals["raise_exception"] = _refuse_chat
        environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
        return environment.from_string(self._description.chat_template)


def _refuse_chat(reason: str) -> NoReturn:
    raise ValueError(f"the model's chat template refuses these messages: {reason}")
