import re

import httpx
import pytest

PATHS = "/", "/rows", "/api/health", "/api/export", "/api/openapi.json", "/static/review.js"


@pytest.fixture
def stranger(client):
    with httpx.Client(base_url=client.base_url, trust_env=False) as stranger:
        yield stranger


def test_every_request_needs_the_token_and_our_own_host_and_origin(client, stranger):
    for path in (*PATHS, "/?token=é", "/?signature=é", "/static/entry.js/"):
        assert stranger.get(path).status_code == 401
    for headers in ({"authorization": "Bearer s"}, {"neotaxa-key": ""}):
        assert stranger.get("/api/health", headers=headers).status_code == 401
    assert "default-src 'self'" in client.get("/").headers["content-security-policy"]
    for origin in ("http://other.example", "null", "", "http://[", "http://127.0.0.1:1"):
        assert client.get("/api/health", headers={"origin": origin}).status_code == 403
    assert client.get("/api/health", headers={"origin": str(client.base_url)}).is_success
    for host, status in {"other.example": 403, "[": 403, "localhost:1": 200}.items():
        assert client.get("/api/health", headers={"host": host}).status_code == status


def test_the_link_leaves_no_cookie_for_other_ports(client, stranger):
    answer = stranger.get(client.link)
    assert not stranger.cookies
    assert {stranger.get(path).status_code for path in PATHS} == {401}
    assert answer.headers["referrer-policy"] == "same-origin"
    (key,) = re.findall('data-key="(.+?)"', answer.text)
    assert "secret" not in answer.text
    assert key not in stranger.get("/?token=wrong").text + client.get("/data").text
    assert stranger.get("/rows", headers={"neotaxa-key": key}).is_success


def test_a_signed_address_only_reads_its_own_path(client, stranger):
    (query,) = re.findall(r"/api/export(\?signature=\w+)", client.get("/data").text)
    assert [path for path in PATHS if stranger.get(path + query).is_success] == ["/api/export"]
    assert stranger.post(f"/api/export{query}").status_code == 401


def test_changes_pass_a_proxy_whichever_host_it_names(serve, model):
    client = serve(model.folder, "Tickets.example")
    for host in (client.base_url.netloc, "tickets.example", "tickets.example:8443"):
        for origin, status in {
            "https://tickets.example": 200,
            "https://tickets.example:8443": 200,
            "https://tickets.example.other.example": 403,
        }.items():
            headers = {"host": host, "origin": origin}
            answer = client.post("/api/corrections/undo", json={"to": 2}, headers=headers)
            assert answer.status_code == status
