"""What a text has beside its author's words, of the kinds that are known without other texts."""

import html
import re
from collections.abc import Callable

from more_itertools import unique_justseen

_MARKUP = re.compile(
    r"</(?:p|div|span|html|body|td|li|font|a|b|i|u|em|strong|h\d)>|<br\s*/?>|<(?:p|div) \w+=",
    re.IGNORECASE,
)
"""A question that names a tag, such as <div>, is no markup."""
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|nbsp|apos|#\d+|#x[\da-f]+);", re.IGNORECASE)
_UNSEEN = "head, style, script, .gmail_quote, .gmail_signature, blockquote[type=cite]"
_BLOCKS = "br, p, div, li, tr, td, h1, h2, h3, h4, h5, h6, blockquote"
_ADDRESS = re.compile(
    r"<?(?:\b(?:https?://|www\.)\S+|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+)>?", re.IGNORECASE
)
_NUMBER = re.compile(
    r"(?<![\w$€£¥.,#-])#?(?:[A-Z]{1,4}-?)?"
    r"(?:\d{5,}(?:-\d+)*|\+?\(?\d{2,4}\)?(?:[ -]\d{3,4}){2,})(?![\w$€£¥%]|[.,]\d)"
)
"""Of a ticket, an order, a phone or a card, and no amount."""
_LANGUAGES = ["en", "de", "fr", "es", "it", "nl"]
_LONGEST_LINE, _MOST_LINES = 150, 100
"""The mail parser's patterns take minutes on more. A longer line is no header or sign-off."""
_FEWEST_WORDS = 3
"""A mail with fewer of its own, such as a forward, is about what it quotes."""
_SIGN_OFF_WORDS, _SIGNATURE_LINES = 5, 12


def own_words(text: str) -> tuple[str, list[str]]:
    """The text without its wrappers, and their kinds. No step may leave it without a word."""
    kinds = []
    for kind, step in _STEPS.items():
        if (left := step(text)) != text and any(map(str.isalpha, left)):
            text = left.strip()
            kinds.append(kind)
    return text, kinds


def _without_markup(text: str) -> str:
    if not _MARKUP.search(text):
        return html.unescape(text) if _ENTITY.search(text) else text
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(text)
    for node in reversed(page.css(_UNSEEN)):
        node.decompose()
    for node in page.css(_BLOCKS):
        node.insert_before("\n")
        node.insert_after("\n")
    return "\n".join(filter(None, map(str.strip, page.text().splitlines())))


def _without_mail(text: str) -> str:
    if "\n" not in text.strip():
        return text
    from mailparser_reply.parser import EmailMessage

    lines = [*unique_justseen(map(str.strip, text.strip().splitlines()))]
    lines[_MOST_LINES:] = [" ".join(lines[_MOST_LINES:])]
    long = {f"\0{n}\0": line for n, line in enumerate(lines) if len(line) > _LONGEST_LINE}
    short = [f"\0{n}\0" if f"\0{n}\0" in long else line for n, line in enumerate(lines)]
    parts: list[str] = []
    mail = EmailMessage("\n".join(short), [*_LANGUAGES], keep_hyphen_lists=True)
    for reply in mail.read().replies:
        part = _unsigned(reply.full_body, reply.signatures)
        parts.append(re.sub("\0\\d+\0", lambda mark: long.get(mark[0], ""), part))
        if len(" ".join(parts).split()) >= _FEWEST_WORDS:
            break
    whole = "\n".join(parts)
    unquoted = "\n".join(line for line in whole.splitlines() if not line.startswith("> "))
    left = unquoted if len(unquoted.split()) >= _FEWEST_WORDS else whole
    return text if left.split() == " ".join(lines).split() else left


def _unsigned(body: str, signature: str) -> str:
    """The parser also takes "Thanks, but it still fails" for the start of a signature."""
    lines = [*filter(None, signature.splitlines())]
    is_short = 0 < len(lines) <= _SIGNATURE_LINES and len(lines[0].split()) <= _SIGN_OFF_WORDS
    return body.removesuffix(signature) if is_short and "?" not in signature else body


_STEPS: dict[str, Callable[[str], str]] = {
    "markup": _without_markup,
    "quoted mails and signatures": _without_mail,
    "addresses": lambda text: _ADDRESS.sub("", text),
    "long numbers": lambda text: _NUMBER.sub("", text),
}
