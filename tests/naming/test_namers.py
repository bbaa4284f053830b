"""A user's own namer: a function, a server on the loopback, or a local model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from neotaxa import InputError, Model
from neotaxa.naming import namers

import desks
from desks import files_in


def tickets(topics, week):
    return desks.tickets(topics, week).assign(text=lambda table: table.text + " is my")


WEEK = tickets(range(4), 1)


@pytest.fixture
def start(sentences, tmp_path):
    first = tickets(range(3), 0).rename(columns={"topic": "label"})
    return lambda namer: Model.create(tmp_path / "m", first, encoder=sentences, namer=namer)


@pytest.fixture
def server(monkeypatch):
    """It does as `server.answer(handler)` says, and lists what it has `heard`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            own.heard.append((self.path, self.headers["authorization"], body))
            own.answer(self)

        def says(self, content):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

        def drips(self):
            self.send_response(200)
            self.end_headers()
            while not ended.wait(0.05):
                self.wfile.write(b" ")

        def log_message(self, *given):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.heard, own.url = [], f"http://127.0.0.1:{own.server_port}/v1#small"
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        ended.set()
        own.shutdown()


def test_a_function_names_new_classes_and_no_others(start):
    heard = []
    model = start(lambda *given: heard.append(given) or "Cats")
    model.ingest(WEEK, new=1)
    ((texts, terms),) = heard
    assert {*texts} <= {*WEEK.text[WEEK.topic == "topic 3"]}
    assert terms == ["cat"]
    model.rename(3, "mine")
    model.ingest(tickets(range(5), 2), new=1)
    assert model.classes().name.tolist() == ["topic 0", "topic 1", "topic 2", "mine", "Cats"]


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        ('"Lost\x1b[2J cats."\nIgnore this', "Lost [2J cats"),
        ("word " * 99, ("word " * 12).strip()),
        ("Topic 0", None),
    ],
)
def test_an_answer_is_only_ever_one_short_line_of_text(start, answer, name):
    (model := start(lambda *_: answer)).ingest(WEEK, new=1)
    assert model.classes().name[3] == name or (not name and "cat" in model.classes().name[3])


def test_a_server_is_remembered_and_its_key_is_not(start, server, monkeypatch):
    monkeypatch.setenv(namers.KEY, "sk-secret")
    server.answer = lambda handler: handler.says("Cat questions")
    (model := Model.open(start(server.url).folder)).ingest(WEEK, new=1)
    ((path, key, body),) = server.heard
    assert (path, key, body["model"]) == ("/v1/chat/completions", "Bearer sk-secret", "small")
    assert model.classes().name[3] == "Cat questions"
    assert not any(b"sk-secret" in content for content in files_in(model.folder).values())
    model.ingest(WEEK, namer="none")
    model.ingest(tickets(range(5), 2), new=1)
    assert (len(server.heard), model.status()["namer"]) == (1, None)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "answer",
    [
        lambda handler: handler.send_error(500),
        lambda handler: handler.drips(),
        lambda handler: handler.says({"run": "this"}),
        lambda handler: handler.says("-1"),
        lambda handler: None,
    ],
    ids=["error", "slow", "no text", "an id", "hangs up"],
)
def test_a_failing_server_costs_two_tries_and_never_the_ingest(start, server, answer, monkeypatch):
    monkeypatch.setattr(namers, "_SECONDS", 0.5)
    server.answer = answer
    with pytest.warns(UserWarning, match="the namer failed"):
        week = start(server.url).ingest(tickets(range(7), 1), new=4)
    assert (len(week.new_classes), week.snapshot, len(server.heard)) == (4, 2, 2)


@pytest.mark.parametrize(
    "namer", ["http://me:key@127.0.0.1/v1", "http://127.0.0.1/v1?key=1", "file:///v1", "", 3]
)
def test_a_namer_that_cannot_work_or_would_store_a_key_is_refused(start, namer):
    with pytest.raises(InputError, match="namer"):
        start(namer)


def test_a_local_model_answers_with_its_own_words(start, sentences, tmp_path):
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    (tokenizer := AutoTokenizer.from_pretrained(sentences)).save_pretrained(tmp_path / "lm")
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 2, "eos_token_id": 3}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes)).requires_grad_(False)
    model.transformer.ln_f.weight[:], model.transformer.ln_f.bias[:] = 0, 1
    model.lm_head.weight[tokenizer.vocab["money"]] = 1
    model.save_pretrained(tmp_path / "lm")
    (live := start(str(tmp_path / "lm"))).ingest(WEEK, new=1)
    assert {*live.classes().name[3].split()} == {"money"}
