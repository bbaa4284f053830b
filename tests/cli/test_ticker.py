import io
import sys
import time

from neotaxa.base.progress import report
from neotaxa.cli import ticker


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_silent_step_shows_its_progress_and_makes_way_for_output(monkeypatch):
    monkeypatch.setattr(ticker, "_SILENCE", 0)
    monkeypatch.setattr(ticker, "_TICK", 0.001)
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, terminal := Terminal() if name == "stdout" else sys.stdout)
    with ticker.ticking():
        report("Testing", 1, 4)
        end = time.monotonic() + 10
        while "Testing [#####               ] 1 of 4" not in terminal.getvalue():
            assert time.monotonic() < end
            time.sleep(0.001)
        print("done")
    *_, cleared, line = terminal.getvalue().partition("\n")[0].split("\r")
    assert (cleared.strip(), line) == ("", "done")
