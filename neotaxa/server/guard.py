"""What every request must pass: its host, its origin, its token and its size.

There is no cookie, since a browser would send it to every port of the host. The link gives the
browser a key, which `entry.js` keeps for this origin alone and the scripts send as a header.
What a browser fetches without a script, such as a thumbnail, has a `signed` address.
"""

import hmac
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BODY, MOST_UPLOAD = 14_000_000, 500_000_000
"""An image of 10 MB fits in a body, as Base64."""
UPLOAD = "/api/upload"
_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; "
    "form-action 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
# It ends with the process, so the next program on this port finds nothing of use in the browser.
_KEY = secrets.token_urlsafe(24)
_SCRIPT = "/static/entry.js"
_ENTRY = (
    '<!doctype html><meta charset="utf-8"><script src="{script}" data-key="{key}"></script>'
    "<noscript>This page needs JavaScript, and the link that `neotaxa serve` printed.</noscript>"
)


def signed(path: str) -> str:
    """An address that lets its holder read this path and no other."""
    return f"{path}?signature={_signature(path)}"


@dataclass(frozen=True)
class Access:
    token: str
    own: Collection[str]
    """The machine's names."""
    allowed: Collection[str]
    """Those of `--allow-host`."""
    is_local: bool

    def knows(self, host: str) -> bool:
        """Another site can point its name at this machine, but an address is never another's."""
        if (name := _name(host)) in map(_name, ("localhost", *self.own, *self.allowed)):
            return True
        try:
            return ip_address(name).is_loopback or not self.is_local
        except ValueError:
            return False

    def is_ours(self, origin: str, host: str) -> bool:
        """A proxy may pass on another host than the browser named, or drop its port."""
        is_same = origin in (f"http://{host}", f"https://{host}")
        return is_same or _name(origin) in map(_name, self.allowed)


class Guard:
    def __init__(
        self, app: ASGIApp, access: Access, refusal: Callable[[Request, int, str], Response]
    ) -> None:
        self._app, self._access, self._refusal = app, access, refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        most, received = MOST_UPLOAD if scope["path"] == UPLOAD else MOST_BODY, 0

        async def limited() -> Message:
            nonlocal received
            received += len((message := await receive()).get("body", b""))
            if received > most:
                raise _too_large(most)
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        try:
            answer = self._checked(request, most)
        except HTTPException as error:
            answer = self._refusal(request, error.status_code, error.detail)
            answer.headers.update(error.headers or {})
        return await (answer or self._app)(scope, limited, marked)

    def _checked(self, request: Request, most: int) -> Response | None:
        """Raises a refusal. Returns an answer if that is all there is to do."""
        access, headers = self._access, request.headers
        host, origin = headers.get("host", ""), headers.get("origin")
        if not access.knows(host):
            raise HTTPException(403, f"this server does not go by {host}; see --allow-host")
        if origin is not None and not access.is_ours(origin, host):
            raise HTTPException(403, f"requests from {origin} are refused; see --allow-host")
        path, query = request.scope["path"], request.query_params
        is_reading = request.method in ("GET", "HEAD")
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        if is_reading and _is_same(query.get("token"), access.token) and not is_api(request):
            return HTMLResponse(_ENTRY.format(script=_SCRIPT, key=_KEY))
        if not (
            (scheme.lower() == "bearer" and _is_same(bearer.strip(), access.token))
            or _is_same(headers.get("neotaxa-key"), _KEY)
            or (is_reading and _is_same(query.get("signature"), _signature(path)))
            or (is_reading and path == _SCRIPT)
        ):
            if is_reading and "neotaxa-key" not in headers and not is_api(request):
                return HTMLResponse(_ENTRY.format(script=_SCRIPT, key=""), 401, _CHALLENGE)
            advice = "open the link that `neotaxa serve` printed, or send Authorization: Bearer"
            raise HTTPException(401, f"the token is missing or wrong; {advice}", _CHALLENGE)
        if int(headers.get("content-length", 0)) > most:
            raise _too_large(most)
        return None


_CHALLENGE = {"www-authenticate": "Bearer"}


def is_api(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/api"))


def _signature(path: str) -> str:
    return hmac.digest(_KEY.encode(), path.encode(errors="replace"), "sha256")[:16].hex()


def _is_same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _name(address: str) -> str:
    """Without scheme and port, in lower case."""
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or address
    except ValueError:
        return address


def _too_large(most: int) -> HTTPException:
    return HTTPException(413, f"this request may have at most {most // 10**6} MB")
