"""A vocabulary in which to hide BANKING77's names. Half of its other names are about money too."""

from collections.abc import Iterable
from itertools import product

TOPICS = [
    *("loan", "mortgage", "overdraft", "savings account", "cheque", "credit score", "invoice"),
    *("insurance policy", "statement", "standing order", "flight", "hotel booking", "parcel"),
    *("subscription", "phone plan", "router", "prescription", "appointment", "gift voucher", "app"),
]
FRAMES = [
    *("cancel {}", "change {}", "get {}", "renew {}", "lost {}", "find my {}", "verify {}"),
    *("{} not working", "{} fee", "{} limit", "{} delayed", "{} declined", "{} status"),
    *("{} refund", "{} missing", "wrong {}", "pending {}", "{} support", "{} options", "share {}"),
]


def vocabulary(true_names: Iterable[str]) -> list[str]:
    """The true names among 400 others, sorted."""
    others = (frame.format(topic) for frame, topic in product(FRAMES, TOPICS))
    return sorted([*true_names, *others], key=str.lower)
