"""What every request must pass: its host, its origin, its token and its size."""

import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BODY, MOST_UPLOAD = 10_000_000, 500_000_000
UPLOAD = "/api/upload"
_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; "
    "form-action 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Access:
    token: str
    cookie: str
    """Its name. Browsers share cookies between ports, so each server has its own."""
    names: Collection[str]
    is_local: bool

    def knows(self, host: str) -> bool:
        """Another site can point its name at this machine, but an address is never another's."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name in ("localhost", *self.names):
                return True
            return ip_address(name).is_loopback or not self.is_local
        except ValueError:
            return False

    def is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self.token.encode())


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
            raise HTTPException(403, "this server does not go by that name; see --allow-host")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "requests from other sites are refused")
        is_reading, query = request.method in ("GET", "HEAD"), request.query_params
        if is_reading and access.is_token(query.get("token")):
            rest = urlencode([pair for pair in query.multi_items() if pair[0] != "token"])
            path = "/" + request.scope["path"].lstrip(
                "/\\\t\r\n "
            )  # Two slashes would name a host.
            answer = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
            answer.set_cookie(access.cookie, access.token, httponly=True, samesite="lax")
            return answer
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        # A browser sends the cookie for any page, so a change must say that it comes from ours.
        has_cookie = access.is_token(request.cookies.get(access.cookie)) and (is_reading or origin)
        if not (has_cookie or (scheme.lower() == "bearer" and access.is_token(bearer.strip()))):
            advice = "open the link that `neotaxa serve` printed, or send Authorization: Bearer"
            raise HTTPException(401, f"the token is missing or wrong; {advice}", _CHALLENGE)
        if int(headers.get("content-length", 0)) > most:
            raise _too_large(most)
        return None


_CHALLENGE = {"www-authenticate": "Bearer"}


def _too_large(most: int) -> HTTPException:
    return HTTPException(413, f"this request may have at most {most // 10**6} MB")
