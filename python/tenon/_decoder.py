"""`export_decoder` and `Decoder`: a language model in one file, and the text that it generates."""

import functools
import itertools
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tenon._core import arrays, locks
from tenon._graph import load
from tenon._text.description import read_description
from tenon._text.sampling import Sampler
from tenon._text.words import Message, Words

Prompt = str | Sequence[Message] | Sequence[int]

# A longer prompt goes in parts, which bounds the working memory.
_MOST_TOKENS_AT_ONCE = 512


class ContextFullError(RuntimeError):
    """A decoder's cache has no place for another token."""

    __module__ = "tenon"


def export_decoder(
    model: Any,
    tokenizer: Any,
    path: str | os.PathLike[str],
    *,
    context: int | None = None,
    cache_dtype: Any = None,
) -> None:
    """Saves a causal language model of `transformers`, quantised or not, as a file for `Decoder`.

    `tokenizer` may be None, if only token ids will be used. `context` is how many tokens the cache
    holds: by default as many as the model allows, up to 4,096. `cache_dtype`, such as
    `torch.float16`, rounds the keys and values; by default they are kept as they are.
    """
    with locks.importing:
        from tenon import _transformers
    _transformers.export(model, tokenizer, path, context, cache_dtype)


class Decoder:
    """Generates text from a file that `export_decoder` wrote. It needs no PyTorch.

    The options are those of `tenon.load`. Threads may share it.
    """

    __module__ = "tenon"

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        self._description, self._tokeniser = read_description(path)
        self.graph = load(path, **options)
        self.context = self._description.context
        self.end_tokens = frozenset(self._description.end_tokens)

    def conversation(self, system: str | None = None) -> "Conversation":
        """One with a cache of its own. `system` takes the place of the model's own instructions."""
        return Conversation(self, [] if system is None else [{"role": "system", "content": system}])

    def stream(self, prompt: Prompt, **settings: Any) -> Iterator[Any]:
        """`Conversation.stream`, in a new conversation."""
        return self.conversation().stream(prompt, **settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_words"}

    def __deepcopy__(self, copies: object) -> "Decoder":
        """It never changes, so the copy of a conversation shares it."""
        return self

    @functools.cached_property
    def _words(self) -> Words:
        if self._tokeniser is None:
            raise ValueError("this model was exported with no tokenizer; give it token ids")
        return Words(self._description, self._tokeniser)

    def _new_cache(self) -> list[Any]:
        """The system gives zeros memory only once they are written."""
        name = self._description.cache_dtype
        dtype = arrays.BFLOAT16_BITS if name == "bfloat16" else np.dtype(name)
        return [np.zeros(shape, dtype) for shape in self._description.cache_shapes]

    def _checked(self, tokens: Any) -> list[int]:
        items: Any = [tokens] if isinstance(tokens, bytes) else tokens  # which would pass for ids
        try:
            checked = list(map(operator.index, items))
        except TypeError:
            raise TypeError(
                "a prompt is a text, a list of messages or a flat list of token ids"
            ) from None
        size = self._description.vocabulary
        if not checked:
            raise ValueError("the prompt has no tokens")
        if strays := [token for token in checked if not 0 <= token < size]:
            raise ValueError(f"the token {strays[0]} is not among the model's {size}")
        self._check_room(len(checked))
        return checked

    def _check_room(self, count: int) -> None:
        if count > self.context:
            raise ContextFullError(
                f"the cache holds {self.context} tokens, and {count} are needed; start a new "
                "conversation, or export the model with a larger context"
            )


class Conversation:
    """A cache of keys and values, for one thread at a time. Of each prompt, only what differs from
    the `tokens` in the cache is computed."""

    __module__ = "tenon"

    def __init__(self, decoder: Decoder, messages: list[Message]) -> None:
        self.messages = messages
        self._decoder = decoder
        self._cache = decoder._new_cache()
        self._tokens: list[int] = []
        self._turn = 0

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(self._tokens)

    def say(self, text: str, **settings: Any) -> Iterator[str]:
        """Streams the answer, and adds both to `messages`. The settings are those of `stream`."""
        if not isinstance(text, str):
            raise TypeError(f"say takes a str, not {type(text).__name__}")
        question, answer = {"role": "user", "content": text}, {"role": "assistant", "content": ""}
        pieces = self.stream([*self.messages, question], **settings)
        self.messages += [question, answer]

        def keeping() -> Iterator[str]:
            for piece in pieces:
                answer["content"] += piece
                yield piece

        return keeping()

    def stream(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[Any]:
        """Continues a text, or answers a list of messages, in pieces of text. Token ids are
        continued in token ids. It stops before an end token, or after `max_tokens`.

        It takes the likeliest tokens, unless one of the last four settings is given.
        """
        if max_tokens is not None and operator.index(max_tokens) < 0:
            raise ValueError(f"max_tokens must not be negative, and is {max_tokens}")
        decoder, sampler = self._decoder, Sampler(temperature, top_k, top_p, seed)
        is_chat = isinstance(prompt, list | tuple) and any(isinstance(x, Mapping) for x in prompt)
        given: Any = prompt
        if isinstance(prompt, str) or is_chat:
            given = decoder._words.encode_chat(given) if is_chat else decoder._words.encode(given)
        tokens = decoder._checked(given)
        self._turn += 1
        new = itertools.islice(self._generate(tokens, sampler, self._turn), max_tokens)
        return new if given is prompt else decoder._words.decode(new, [] if is_chat else tokens)

    def add(self, tokens: Sequence[int]) -> Any:
        """Puts token ids into the cache, and returns the logits of the next one."""
        checked = self._decoder._checked(tokens)
        self._turn += 1
        return self._add(checked)

    def forget(self, kept: int = 0) -> None:
        """Leaves only that many tokens in the cache."""
        self._turn += 1
        del self._tokens[kept:]

    def _generate(self, prompt: list[int], sampler: Sampler, turn: int) -> Iterator[int]:
        token = None
        while turn == self._turn:
            token = sampler.choose(self._go_to(prompt) if token is None else self._add([token]))
            if token in self._decoder.end_tokens:
                return
            yield token
        raise RuntimeError("the conversation has gone on since this stream began")

    def _go_to(self, tokens: list[int]) -> Any:
        """The last token is always computed, for its logits."""
        same = itertools.takewhile(bool, map(operator.eq, self._tokens, tokens[:-1]))
        del self._tokens[sum(same) :]
        return self._add(tokens[len(self._tokens) :])

    def _add(self, tokens: list[int]) -> Any:
        self._decoder._check_room(len(self._tokens) + len(tokens))
        for start in range(0, len(tokens), _MOST_TOKENS_AT_ONCE):
            part, used = tokens[start : start + _MOST_TOKENS_AT_ONCE], len(self._tokens) + start
            logits, _ = self._decoder.graph(np.array([part]), np.array(used), self._cache)
        self._tokens += tokens  # all of them, or none if a call was interrupted
        return logits
