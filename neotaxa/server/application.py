"""The application, and the socket that it listens on."""

import atexit
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

import neotaxa
from neotaxa.base.errors import InputError, StrategyError
from neotaxa.live.model import StaleError
from neotaxa.server import api, pages, scratch
from neotaxa.server.bodies import Json
from neotaxa.server.guard import Access, Guard
from neotaxa.server.warnings import listening
from neotaxa.server.workplace import BusyError, Workplace

GRACE = 5
"""The seconds that work under way gets after a signal."""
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
        self._server = _Uvicorn(config)

    def run(self) -> None:
        """Returns after `stop`. A signal ends the process."""
        scratch.sweep()
        with self._socket:
            self._server.run([self._socket])
        if self._server.deadline.is_alive():
            # Unloading torch and the encoders' libraries takes seconds, and has no deadline.
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(0)

    def stop(self) -> None:
        self._server.should_exit = True


class _Uvicorn(uvicorn.Server):
    """Threads cannot be cancelled, but a model survives a kill: so a signal sets a deadline."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.deadline = threading.Timer(GRACE, _cut_off)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.should_exit:
            self.should_exit = True
            self.deadline.start()
        elif sig == signal.SIGINT:
            _cut_off()


def _cut_off() -> None:
    with suppress(OSError):  # Ctrl-C may have ended the reader of a pipe.
        print("stopped in mid-work; an unfinished change is not kept", file=sys.stderr, flush=True)
    scratch.exit_and_sweep()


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
