"""A user's text where it is shown."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def inert(text: object) -> str:
    """Unable to break the line or to steer a terminal."""
    return _CONTROL.sub(" ", str(text))
