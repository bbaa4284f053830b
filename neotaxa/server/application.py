"""The application, and the socket that it listens on."""

import re
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import neotaxa
from neotaxa.base.errors import InputError, StrategyError
from neotaxa.live.model import StaleError
from neotaxa.server import api, pages
from neotaxa.server.bodies import Json
from neotaxa.server.guard import Access, Guard
from neotaxa.server.warnings import listening
from neotaxa.server.workplace import BusyError, Workplace

_STATUSES = {StaleError: 409, BusyError: 409, InputError: 400, StrategyError: 422, OSError: 503}


class Server:
    """It listens from the start, so that `link` works before `run` is called."""

    def __init__(
        self, work: Workplace, host: str, port: int, token: str, names: Iterable[str] = ()
    ) -> None:
        if not re.fullmatch(r"[\w.~-]+", token, re.ASCII):
            raise InputError("--token must be letters, digits or any of . _ ~ -")
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            advice = "choose another --host or --port"
            raise InputError(
                f"cannot listen on {shown}:{port}: {error.strerror}; {advice}"
            ) from None
        # Connections inherit this. Without it, an answer's body waits 40 ms for its head's receipt.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = self._socket.getsockname()[:2]
        bound = ip_address(address)
        self.link = f"http://{'localhost' if bound.is_unspecified else shown}:{port}/?token={token}"
        own = [shown, *([] if bound.is_loopback else [socket.gethostname()])]
        access = Access(token, own, [*names], bound.is_loopback)
        # The access log would show the token.
        config = uvicorn.Config(application(work, access), log_level="warning", access_log=False)
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def application(work: Workplace, access: Access) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with listening(), work.started():
            yield

    app = FastAPI(
        title="neotaxa",
        version=neotaxa.__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,  # Those pages load their scripts from the internet.
        redoc_url=None,
        default_response_class=Json,
        lifespan=lifespan,
    )
    app.state.work = work
    app.include_router(api.router)
    app.include_router(pages.router)
    for kind in (*_STATUSES, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _failure)
    app.add_middleware(Guard, access=access, refusal=pages.failure)
    return app


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        answer = pages.failure(request, error.status_code, error.detail)
        answer.headers.update(error.headers or {})
        return answer
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return pages.failure(
            request, 422, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        )
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return pages.failure(request, status, str(error))
