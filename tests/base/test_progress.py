import time

import pytest

from neotaxa.base.progress import displayed, report, tracked, watched_by


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")


@pytest.mark.usefixtures("terminal")
def test_a_terminal_shows_the_step_and_its_count(capsys):
    shown, end = "", time.monotonic() + 10
    with displayed():
        report("Testing", 1, 4000)
        while "1 of 4,000" not in shown and time.monotonic() < end:
            time.sleep(0.01)
            shown += capsys.readouterr().err
        print("a result")
    assert "Testing" in shown
    assert "1 of 4,000" in shown
    assert capsys.readouterr().out == "a result\n"


@pytest.mark.usefixtures("terminal")
def test_a_watcher_takes_the_place_of_the_bar(capsys):
    heard = []
    with watched_by(lambda *step: heard.append(step)), displayed():
        assert [*tracked("ab", "Testing")] == ["a", "b"]
    assert heard == [("Testing", 0, 2), ("Testing", 1, 2)]
    assert capsys.readouterr().err == ""


def test_a_log_gets_a_line_now_and_then(capsys):
    with displayed():
        assert len([*tracked(range(5000), "Testing")]) == 5000
    assert capsys.readouterr().err == "Testing: 2000 of 5000\nTesting: 4000 of 5000\n"
