"""A user's own way of naming a class: a function, a local language model or a server."""

import json
import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property
from textwrap import shorten
from typing import Any
from urllib.parse import urlsplit

from neotaxa.base.errors import InputError, need
from neotaxa.base.text import inert
from neotaxa.encoders.contents import storable

Namer = Callable[[list[str], list[str]], Any]
"""From a class's typical texts and its terms to a name."""

KEY = "NEOTAXA_NAMER_KEY"
OFF = "none"
_SECONDS = 30
_MOST_BYTES = 100_000
_MOST_TOKENS, _LONGEST = 20, 60
_MOST_FAILURES = 2
_MEANS_A_CLASS = re.compile(r"-?\d+|(id|name|emerging):.*")


def namer_for(given: Namer | str | None) -> Namer | None:
    """It neither loads a model nor asks a server until a class needs a name."""
    if given is None or callable(given):
        return given
    if not isinstance(given, str) or not given.strip():
        raise InputError(f"a namer is a function, a model's name or a URL, not {given!r}")
    return None if given == OFF else _Server(given) if "://" in given else _LocalModel(given)


class Asking:
    """For one command. A namer that keeps failing is not asked again, so that it costs little."""

    def __init__(self, namer: Namer) -> None:
        self._namer, self._failures = namer, 0

    def name(self, texts: Sequence[str], terms: Sequence[str]) -> str | None:
        """One short line of plain text, or None with a warning."""
        if self._failures == _MOST_FAILURES:
            return None
        try:
            name = _as_name(self._namer([*texts], [*terms]))
        except Exception as error:  # A user's function may fail in any way.
            self._failures += 1
            cause = shorten(inert(error), 200) or type(error).__name__
            warnings.warn(f"the namer failed, so classes keep their phrases: {cause}", stacklevel=2)
            return None
        self._failures = 0
        return name


def _as_name(answer: object) -> str:
    lines = answer.strip().splitlines() if isinstance(answer, str) else []
    line = inert(storable(lines[0] if lines else "")).strip(" \"'`*#.\u201c\u201d")
    if not (name := shorten(line, _LONGEST, placeholder="")) or _MEANS_A_CLASS.fullmatch(name):
        raise ValueError(f"{answer!r:.40} is no name")
    return name


def _question(texts: Sequence[str], terms: Sequence[str]) -> str:
    listed = "".join(f"- {shorten(text, 300)}\n" for text in texts)
    return (
        f"These texts are about one topic:\n{listed}Its keywords are: {', '.join(terms)}.\n\n"
        "What is the topic? Answer with a name of two to five words, and nothing else."
    )


class _Server:
    """OpenAI's chat completions, at `https://HOST/v1#MODEL`."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            raise InputError("the namer's URL cannot be read") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("a namer's URL starts with http:// or https://, and a host")
        if parts.query or "@" in parts.netloc:
            raise InputError(f"the model stores its namer's URL, so put the key in ${KEY} instead")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._url, self._model = parts._replace(path=path, fragment="").geturl(), parts.fragment

    def __call__(self, texts: list[str], terms: list[str]) -> Any:
        """In a thread, since a socket's time limit starts anew with each byte."""
        answer = Future[Any]()

        def ask() -> None:
            try:
                answer.set_result(self._asked(_question(texts, terms)))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(_SECONDS)
        except TimeoutError:
            raise OSError(f"{self._url} gave no answer in {_SECONDS} seconds") from None

    def _asked(self, question: str) -> Any:
        from urllib.request import Request, urlopen

        body = {"model": self._model, "messages": [{"role": "user", "content": question}]}
        request = Request(
            self._url, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        if key := os.environ.get(KEY, "").strip():
            if not (key.isascii() and key.isprintable()):  # The library's error would quote it.
                raise ValueError(f"${KEY} holds characters that no key has")
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urlopen(request, timeout=_SECONDS) as response:
            return json.loads(response.read(_MOST_BYTES))["choices"][0]["message"]["content"]


class _LocalModel:
    """An instruction-tuned model of the transformers library, by hub name or folder."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, texts: list[str], terms: list[str]) -> Any:
        (tokenizer, model), question = self._loaded, _question(texts, terms)
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": question}]
            given = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
            )
        else:
            given = tokenizer(question, return_tensors="pt")
        (tokens,) = model.generate(**given, max_new_tokens=_MOST_TOKENS, do_sample=False)
        start = 0 if model.config.is_encoder_decoder else given["input_ids"].shape[1]
        return tokenizer.decode(tokens[start:], skip_special_tokens=True)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from neotaxa.encoders.encoder import quietly

        library, keys = need("transformers", "texts"), {"trust_remote_code": False}
        with quietly(library):
            is_seq2seq = library.AutoConfig.from_pretrained(self._name, **keys).is_encoder_decoder
            kind = library.AutoModelForSeq2SeqLM if is_seq2seq else library.AutoModelForCausalLM
            model = kind.from_pretrained(self._name, use_safetensors=True, **keys)
            return library.AutoTokenizer.from_pretrained(self._name, **keys), model
