"""A line on the terminal that says what is going on, once a command has been silent for a while."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from neotaxa.base.progress import watched_by

_SILENCE = 1.5
_TICK = 0.25
_BAR = 20


class _Ticker:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._shown, self.step = terminal, 0, ("Working", 0, 0)
        self._started = self._last_output = time.monotonic()
        self.lock, self.ended = threading.RLock(), threading.Event()

    def run(self) -> None:
        while not self.ended.wait(_TICK):
            with self.lock:
                if time.monotonic() - self._last_output > _SILENCE:
                    self._draw(self._line()[: shutil.get_terminal_size().columns - 1])

    def make_way(self, text: str) -> None:
        """For other output. The line stays away as long as that has not ended its own."""
        if self._shown:
            self._draw("")
        if text:
            self._last_output = time.monotonic() if text.endswith("\n") else float("inf")

    def _line(self) -> str:
        (name, done, total), seconds = self.step, int(time.monotonic() - self._started)
        bar = f" [{'#' * (_BAR * done // total):{_BAR}}] {done:,} of {total:,}" if total else ""
        return f"{name}{bar}  {seconds // 60}:{seconds % 60:02}"

    def _draw(self, line: str) -> None:
        self._terminal.write(f"\r{line:{self._shown}}\r")
        self._terminal.flush()
        self._shown = len(line)


class _Yielding:
    """A stream before whose writes the ticker's line goes."""

    def __init__(self, stream: TextIO, ticker: _Ticker) -> None:
        self._stream, self._ticker = stream, ticker

    def write(self, text: str) -> int:
        with self._ticker.lock:
            self._ticker.make_way(text if isinstance(text, str) else "")
            return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def ticking() -> Iterator[None]:
    """It does nothing unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    ticker = _Ticker(sys.stderr)
    out, error = (cast(TextIO, _Yielding(each, ticker)) for each in (sys.stdout, sys.stderr))
    (thread := threading.Thread(target=ticker.run, daemon=True)).start()
    try:
        with (
            redirect_stdout(out if out.isatty() else sys.stdout),
            redirect_stderr(error),
            watched_by(lambda *step: setattr(ticker, "step", step)),
        ):
            yield
    finally:
        ticker.ended.set()
        thread.join()
        ticker.make_way("")
