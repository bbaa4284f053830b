"""Lines for the terminal, which may hold a user's text."""

import sys

from neotaxa.base.text import inert


def say(line: object = "") -> None:
    print(inert(line))


def say_aside(line: object) -> None:
    """To standard error: progress, warnings and errors."""
    print(inert(line), file=sys.stderr)
