import threading
import warnings
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest

from neotaxa import Model
from neotaxa.server.application import Server
from neotaxa.server.workplace import Workplace

from desks import tickets


@pytest.fixture
def serve():
    """Serves a folder on a free port of the loopback. Returns a client that has the token."""
    with ExitStack() as ending:
        ending.enter_context(warnings.catch_warnings())

        def start(folder, *names):
            server = Server(Workplace(folder, device="cpu"), "127.0.0.1", 0, "secret", names)
            (thread := threading.Thread(target=server.run)).start()
            ending.callback(thread.join)
            ending.callback(server.stop)
            keys = {
                "headers": {"authorization": "Bearer secret"},
                "timeout": 60,
                "trust_env": False,
            }
            client = httpx.Client(base_url=f"http://{urlsplit(server.link).netloc}", **keys)
            client.link = server.link
            return ending.enter_context(client)

        yield start


@pytest.fixture
def model(sentences, tmp_path):
    """It knows three topics, and has seen a week of them."""
    first = tickets(range(3), 0).rename(columns={"topic": "label"})
    model = Model.create(tmp_path / "m", first, encoder=sentences, id_column="ticket", device="cpu")
    model.ingest(tickets(range(3), 1), new=0)
    return model


@pytest.fixture
def client(serve, model):
    return serve(model.folder)
