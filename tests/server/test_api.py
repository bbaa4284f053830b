import base64
import html
import io
import mimetypes
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings

from neotaxa import Model
from neotaxa.live.commands import ingest
from neotaxa.server import guard

from desks import files_in, tickets
from models import picture, write_pictures
from worlds import blobs, few_labels


def uploaded(client, name, content, **query):
    assert client.post("/api/upload", params={"name": name, **query}, content=content).is_success
    while (job := client.get("/api/upload").json())["state"] == "running":
        time.sleep(0.02)
    return job


def test_predictions_are_the_models_and_follow_the_command_line(client, model, neotaxa):
    texts = [*tickets(range(3), 2, 2).text, ""]
    answer = client.post("/api/predict", json={"texts": texts})
    with pytest.warns(UserWarning, match="blank"):
        assert answer.json()["rows"] == model.predict(texts).to_dict("records")
    assert "it is blank" in answer.json()["warnings"][0]
    before = answer.json()["rows"][0]
    assert neotaxa(f"rename m {before['class_id']} cards")[0] == 0
    (after,) = client.post("/api/predict", json={"texts": texts[:1]}).json()["rows"]
    assert after["class_name"] == "cards"
    assert client.get("/api/health").json() == {"status": "ok", "snapshot": 3, "busy": False}


def test_a_week_through_the_api(client, model):
    table = tickets(range(5), 2).to_dict("records")
    assert client.post("/api/ingest", json={"table": table, "new": 2}).json()["new_classes"] == [
        3,
        4,
    ]
    (row, _) = client.get("/api/rows", params={"class": 3, "limit": 2}).json()["rows"]
    for name, body in [
        ("label", {"rows": [{"row_id": row["row_id"], "class_name": "topic 0"}]}),
        ("rename", {"class": 3, "name": "a/b"}),
        ("merge", {"class": 4, "into": "a/b"}),
        ("split", {"class": 3}),
        ("discard", {"class": "topic 1"}),
        ("undo", {}),
    ]:
        answer = client.post(f"/api/corrections/{name}", json=body | {"snapshot": model.snapshot})
        assert answer.json()["snapshot"] == model.snapshot, answer.text
    assert [each["id"] for each in client.get("/api/classes").json()["classes"]] == [0, 1, 2, 3, 5]
    assert client.get("/api/classes/a/b").json()["id"] == 3
    assert len(client.get("/api/suggestions", params={"rows": 4}).json()["rows"]) >= 4
    exported = pd.read_csv(io.StringIO(client.get("/api/export").text))
    assert exported.class_id.equals(model.export().class_id)


def test_a_correction_from_a_stale_page_is_refused_with_the_reason(client, model):
    model.rename(0, "cards")
    before = files_in(model.folder)
    for name, body in {"discard": {"class": 1}, "undo": {}}.items():
        answer = client.post(f"/api/corrections/{name}", json=body | {"snapshot": 2})
        assert answer.status_code == 409
        assert "is now at 3 (rename topic 0 (id 0) to cards)" in answer.json()["detail"]
    assert files_in(model.folder) == before


def test_predictions_go_on_during_an_ingest_and_changes_wait(client, monkeypatch):
    reached, released, record = threading.Event(), threading.Event(), ingest.record_stage

    def held(*arguments):
        recorded = record(*arguments)
        reached.set()
        released.wait(30)
        return recorded

    monkeypatch.setattr(ingest, "record_stage", held)
    with ThreadPoolExecutor(9) as pool:
        job = pool.submit(uploaded, client, "week.csv", tickets(range(3), 2).to_csv(index=False))
        reached.wait(30)
        asked = [
            pool.submit(client.post, "/api/predict", json={"texts": ["red"]}) for _ in range(16)
        ]
        assert {each.result().status_code for each in asked} == {200}
        assert client.get("/api/health").json() == {"status": "ok", "snapshot": 2, "busy": True}
        assert "w2-0" not in client.get("/rows").text
        refused = client.post("/api/corrections/discard", json={"class": 0})
        released.set()
    assert (refused.status_code, job.result()["result"]["rows"]) == (409, 75)
    assert "week.csv is being read" in refused.text


def test_a_bad_upload_says_why_and_changes_nothing(client, model):
    before = files_in(model.folder)
    for name, content, message in [
        ("../../week.csv", "body\nhello\n", "week.csv has no column 'text'"),
        ("week.zip", "no zip", "cannot unpack week.zip"),
        ("week.docx", "x", "week.docx is neither a folder nor a table"),
    ]:
        assert uploaded(client, name, content)["error"].startswith(message)
    assert files_in(model.folder) == before


@few_labels
def test_no_path_that_a_request_names_is_read(serve, vision, tmp_path):
    write_pictures(tmp_path / "photos", ["a/1.png", "b/1.png"])
    picture(9).save(private := tmp_path / "private.png")
    model = Model.create(tmp_path / "m", tmp_path / "photos", encoder=vision)
    client = serve(model.folder)
    for body in ({"texts": [str(private)]}, {"table": [{"image": str(private)}]}):
        for route in ("predict", "ingest"):
            assert client.post(f"/api/{route}", json=body).status_code == 400
    assert "by their paths" in uploaded(client, "a.csv", f"image\n{private}\n")["error"]
    np.savez(
        arrays := io.BytesIO(),
        features=np.ones((1, 24)),
        items=[private.name],
        image_folder=str(tmp_path),
    )
    assert uploaded(client, "a.npz", arrays.getvalue())["state"] == "done"
    for path in (f"rows/{model.export().row_id[0]}/thumbnail", "rows/..%2Fprivate.png/thumbnail"):
        assert client.get(f"/api/{path}").status_code == 404

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.write(private, "../out.png")
        archive.writestr("train.csv", f"image\n{private}\n")
    assert uploaded(client, "a.zip", packed.getvalue())["result"]["rows"] == 1
    assert client.get(f"/api/rows/{model.export().row_id[1]}/thumbnail").content[8:12] == b"WEBP"
    image = base64.b64encode((tmp_path / "photos/b/1.png").read_bytes()).decode()
    assert (
        client.post("/api/predict", json={"images": [image]}).json()["rows"][0]["class_name"] == "b"
    )


def test_a_large_body_is_refused_before_it_is_read(client, monkeypatch):
    head = "POST /api/predict HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret\r\n"
    with socket.create_connection((client.base_url.host, client.base_url.port), 10) as connection:
        connection.sendall(f"{head}Content-Length: {10**10}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    monkeypatch.setattr(guard, "MOST_BODY", 100)
    monkeypatch.setattr(guard, "MOST_UPLOAD", 100)
    for path in ("/api/predict", "/api/upload?name=a.csv"):
        assert client.post(path, content=iter([b" " * 80] * 2)).status_code == 413


def test_schemathesis_finds_no_server_error(client):
    schema = schemathesis.openapi.from_dict(client.get("/api/openapi.json").json())
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) > 15
    for operation in operations:

        @given(operation.as_strategy())
        @settings(max_examples=5, suppress_health_check=[*HealthCheck])
        def check(case):
            answer = case.call(str(client.base_url), headers=dict(client.headers))
            assert answer.status_code < 500

        check()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_the_command_prints_one_link_and_a_kill_in_mid_write_leaves_the_model_whole(tmp_path):
    x, axes = blobs(range(4))
    model = Model.create(tmp_path, x, labels=axes, strategy="frozen", device="cpu")
    np.savez(rows := io.BytesIO(), features=blobs(range(5), 1000, seed=1)[0])
    command = [sys.executable, "-m", "neotaxa", "serve", tmp_path, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = httpx.URL(server.stdout.readline().strip())
            headers = {"authorization": f"Bearer {link.params['token']}"}
            address = link.join("/api/upload?name=a.npz")
            httpx.post(
                address, content=rows.getvalue(), headers=headers, trust_env=False, timeout=60
            )
            end = time.monotonic() + 60
            while not (tmp_path / "record.sqlite-journal").exists() and time.monotonic() < end:
                time.sleep(0.001)
        finally:
            os.kill(server.pid, signal.SIGKILL)
        assert (link.host, server.stdout.read()) == ("127.0.0.1", "")
    assert (tmp_path / "record.sqlite-journal").exists()
    assert (model.snapshot, len(model.rows())) == (1, 120)
    assert model.ingest(blobs(range(5), seed=1)[0]).snapshot == model.snapshot


def test_a_port_in_use_or_a_bad_token_gets_one_line(client, neotaxa):
    for flags, message in {
        f"--port {client.base_url.port}": "cannot listen",
        "--token ''": "--token",
    }.items():
        code, _, error = neotaxa(f"serve m {flags}")
        assert (code, message in error) == (2, True)


def test_a_forgotten_row_is_not_suggested_after_a_rollback(client, model):
    def suggested():
        return [row["row_id"] for row in client.get("/api/suggestions").json()["rows"]]

    snapshot, gone = model.snapshot, suggested()[0]
    model.forget([gone])
    assert model.rollback() == snapshot
    assert gone not in suggested()


def test_the_script_is_served_as_one_whatever_the_system_calls_it(serve, model, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css", ".svg"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    client = serve(model.folder)
    for name, kind in {"review.js": "javascript", "review.css": "css", "icon.svg": "svg"}.items():
        assert kind in client.get(f"/static/{name}").headers["content-type"]
    assert client.get("/static/..%2Fguard.py").status_code == 404


def test_the_pages_download_has_all_rows_that_it_lists(client, model):
    def downloaded(address):
        content = client.get(address).content
        assert content.startswith("\N{BYTE ORDER MARK}".encode())
        return pd.read_csv(io.BytesIO(content), index_col="row_id")

    moved = model.rows().row_id.iloc[[0, -1]]
    rows = [{"row_id": each, "class_name": "moved"} for each in moved]
    assert client.post("/api/corrections/label", json={"rows": rows}).is_success
    (link,) = re.findall('href="([^"]+)" download', client.get("/data").text)
    table, listed = downloaded(html.unescape(link)), client.get("/api/rows?limit=1000").json()
    assert sorted(table.index) == sorted(row["row_id"] for row in listed["rows"])
    assert {*table.class_name[moved]} == {"moved"}
    assert [*downloaded("/api/export").index] == [*model.export().row_id]


@pytest.mark.parametrize("action", ["ignore", "error"])
def test_a_warning_reaches_its_request_while_an_encoder_loads(serve, model, monkeypatch, action):
    loading, released = threading.Event(), threading.Event()

    def warm_up(*arguments):
        with warnings.catch_warnings(action=action, category=UserWarning):  # As libraries do.
            loading.set()
            released.wait(30)

    monkeypatch.setattr(Model, "predict", warm_up)
    client = serve(model.folder)
    assert loading.wait(30)
    answer = client.post("/api/ingest", json={"texts": [*tickets(range(3), 2).text, " "], "new": 0})
    released.set()
    assert any("blank" in each for each in answer.json()["warnings"])
