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
_STRAY = re.compile(r"<(?![^<>]{1,5000}>)(?!!--)")
_UNSEEN, _QUOTES = "head, style, script", ".gmail_quote, .gmail_signature, blockquote[type=cite]"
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
_GREETING = re.compile(r"(?m)^(?:\S+ ){0,3}\S+,$")
_FORWARD = re.compile(r"(?im)^[- ]*(?:begin )?forwarded message[-: ]*$")
_WHEN = re.compile(r"(?im)\d|wrote:|original message|^sent:")
"""The header of an earlier mail has this, and a form's fields for sender and subject do not."""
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


def without_markup(text: str) -> str:
    if not _MARKUP.search(text):
        return html.unescape(text) if _ENTITY.search(text) else text
    text = _STRAY.sub("&lt;", text)
    for tag in ("script", "style"):  # One that is only spoken of would hide all after it.
        text = text if f"</{tag}" in text.lower() else re.sub(f"(?i)<(?={tag})", "&lt;", text)
    own = _visible(text, f"{_UNSEEN}, {_QUOTES}")
    return own if _says_enough(own) else _visible(text, _UNSEEN)


def _visible(markup: str, hidden: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(markup)
    for node in reversed(page.css(hidden)):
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

    def whole(part: str) -> str:
        return re.sub("\0\\d+\0", lambda mark: long.get(mark[0], ""), part)

    own = ""
    mail = EmailMessage("\n".join(short), [*_LANGUAGES], keep_hyphen_lists=True)
    for reply in mail.read().replies:
        body = _unsigned(whole(reply.content), reply.headers, whole(reply.signatures))
        unquoted = re.sub(r"(?m)^>( .*|>.*)?$\n?", "", body)
        is_earlier = _WHEN.search(reply.headers) and not _FORWARD.search(own)
        if not _says_enough(f"{own}\n{unquoted}"):
            own += f"\n{body}"
        elif unquoted != body or not (is_earlier and _says_enough(own)):  # It may answer below.
            own += f"\n{unquoted}"
    return text if own.split() == " ".join(lines).split() else _FORWARD.sub("", own)


def _unsigned(content: str, headers: str, signature: str) -> str:
    """The parser also takes "Thanks, but it still fails" for the start of a signature."""
    body, lines = content.replace(headers, "", 1).strip(), [*filter(None, signature.splitlines())]
    is_short = 0 < len(lines) <= _SIGNATURE_LINES and len(lines[0].split()) <= _SIGN_OFF_WORDS
    left = body.removesuffix(signature)
    return left if is_short and "?" not in signature and _says_enough(left) else body


def _says_enough(text: str) -> bool:
    """Beside a greeting, or the mark of a forward."""
    words = _GREETING.sub("", _FORWARD.sub("", text)).split()
    return sum(any(map(str.isalpha, word)) for word in words) >= _FEWEST_WORDS


_STEPS: dict[str, Callable[[str], str]] = {
    "markup": without_markup,
    "quoted mails and signatures": _without_mail,
    "addresses": lambda text: _ADDRESS.sub("", text),
    "long numbers": lambda text: _NUMBER.sub("", text),
}
