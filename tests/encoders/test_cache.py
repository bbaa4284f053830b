"""The cache never changes a result or fails a command, keeps its limit, and forgets."""

import errno
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch

from neotaxa import InputError, Model, embed
from neotaxa.encoders import cache
from neotaxa.encoders.blocks.activations import Activations
from neotaxa.encoders.cache import Cache, cache_folder, purge
from neotaxa.encoders.contents import digest
from neotaxa.encoders.lookup import encoder_for
from neotaxa.encoders.views import PLAIN

from desks import Desk, files_in, tickets
from faults import fill_the_disk
from worlds import few_labels

TEXTS = ["my card is lost", "the fee is about money", "red cat", "blue bird"]
EARLIER = "0123456789abcdef01234567"


def change_bytes(path):
    """In the last bytes of each page but the first, where SQLite puts the rows."""
    content = bytearray(path.read_bytes())
    for place in range(8192 - 9, len(content), 4096) or [-9]:
        content[place] ^= 0x55
    path.write_bytes(content)


def another_database(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE other (x)")


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "shortened": lambda path: path.write_bytes(path.read_bytes()[:150]),
    "junk": lambda path: path.write_bytes(b"junk" * 5000),
    "changed bytes": change_bytes,
    "another database": another_database,
    "a folder in its place": lambda path: path.unlink() or path.mkdir(),
    "no folder": lambda path: shutil.rmtree(path.parent) or path.parent.touch(),
}


def entries(name, n=50, width=256):
    random = np.random.default_rng([*name.encode()])
    return {digest(f"{name} {row}"): random.random(width, np.float32) for row in range(n)}


def held():
    return b"".join(files_in(cache_folder()).values())


def write_earlier_cache(values):
    with closing(sqlite3.connect(cache_folder() / f"{EARLIER}.sqlite")) as database, database:
        database.execute("CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB)")
        database.executemany("INSERT INTO vectors VALUES (?, ?)", values.items())
    (cache_folder() / f"{EARLIER}.activations").write_bytes(b"".join(values.values()))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_gives_the_rows_of_an_empty_one(sentences, damage, monkeypatch):
    monkeypatch.setenv("NEOTAXA_FLOAT32", "1")
    expected = embed(TEXTS, sentences).features
    DAMAGE[damage](next(cache_folder().iterdir()))
    for _ in range(2):
        np.testing.assert_allclose(embed(TEXTS, sentences).features, expected, atol=1e-5)
    purge([digest(TEXTS[0])[:8]])


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_during_a_run_changes_no_activation(deep_sentences, damage, monkeypatch):
    monkeypatch.setenv("NEOTAXA_FLOAT32", "1")
    encoder = encoder_for("texts", deep_sentences, torch.device("cpu"), None)
    monkeypatch.setattr("neotaxa.encoders.blocks.activations._AT_A_TIME", 2)
    activations = Activations(encoder, 1)
    expected, run, calls = activations.fresh(TEXTS, PLAIN), activations.cut.activations, count()

    def damaging(texts):
        if next(calls) == 1:
            DAMAGE[damage](max(cache_folder().iterdir(), key=lambda path: "activ" in path.name))
        return run(texts)

    monkeypatch.setattr(activations.cut, "activations", damaging)
    for each in (activations, Activations(encoder, 1)):
        assert torch.allclose(each.of(TEXTS, PLAIN)(np.arange(4)), expected, atol=5e-3)


def test_a_changed_byte_of_a_vector_is_noticed(sentences):
    expected = embed(TEXTS[:1], sentences).features
    (path,) = cache_folder().iterdir()
    vector = expected.tobytes()
    path.write_bytes(path.read_bytes().replace(vector, bytes([vector[0] ^ 1]) + vector[1:]))
    assert embed(TEXTS[:1], sentences).features.tobytes() == vector


def test_a_full_disk_fails_no_embedding(sentences, monkeypatch):
    expected = embed(TEXTS * 2, sentences, batch_size=3).features
    shutil.rmtree(cache_folder())
    fill_the_disk(monkeypatch, 0)
    assert (embed(TEXTS * 2, sentences, batch_size=3).features == expected).all()


def test_a_locked_cache_is_waited_for_once(monkeypatch):
    monkeypatch.setattr(cache, "_WAIT_SECONDS", 0.01)
    (own := Cache("a")).put(values := entries("a"))
    with closing(sqlite3.connect(next(cache_folder().iterdir()))) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert own.get(values).values == {}
    assert own.get(values).values == {}
    assert len(Cache("a").get(values).values) == len(values)


def test_writers_that_evict_and_purge_at_once_read_only_their_own_values(monkeypatch):
    monkeypatch.setenv("NEOTAXA_CACHE_GB", "0.0001")

    def work(name):
        own = Cache(name)
        for turn in range(5):
            own.put(values := dict(zip(entries("same"), entries(name).values(), strict=True)))
            purge([b"12345678"] * (turn == 2))
            assert all((each == values[key]).all() for key, each in own.get(values).values.items())

    with ThreadPoolExecutor() as threads:
        list(threads.map(work, "abc"))


def test_the_least_recently_used_entries_go_first_and_free_the_disk(monkeypatch):
    monkeypatch.setenv("NEOTAXA_CACHE_GB", "0.0003")
    write_earlier_cache(entries("earlier", 80))
    used, unused, new = Cache("a"), Cache("b", cache.ACTIVATIONS), Cache("c")
    used.put(entries("used"))
    unused.put(entries("unused", width=512))
    used.get(entries("used"))
    new.put(entries("new", 100))
    assert len(held()) <= 300_000
    assert not [*cache_folder().glob(f"{EARLIER}.*")]
    assert len(used.get(entries("used")).values) == 50
    assert len(new.get(entries("new", 100)).values) == 100
    assert len(unused.get(entries("unused")).values) < 50


def test_a_lowered_limit_holds_after_the_next_use(sentences, monkeypatch):
    embed(TEXTS, sentences)
    monkeypatch.setenv("NEOTAXA_CACHE_GB", "0")
    embed(TEXTS, sentences)
    assert not held()
    monkeypatch.setenv("NEOTAXA_CACHE_GB", "much")
    with pytest.raises(InputError, match="NEOTAXA_CACHE_GB must be a number"):
        embed(TEXTS, sentences)


@few_labels
def test_forget_drops_junk_in_the_cache(sentences, neotaxa):
    rows = tickets(range(3), 0, 5).rename(columns={"topic": "label"})
    Model.create("m", rows, encoder=sentences, id_column="ticket", strategy="frozen")
    (junk := cache_folder() / "000.sqlite").write_text("junk" * 100)
    Path("ids.txt").write_text("w0-0\n")
    Desk(neotaxa)("forget m --ids ids.txt")
    assert not junk.exists()
    assert digest(rows.text[0]) not in held()


@pytest.mark.parametrize("fate", ["kept", "evicted", "with a damaged key"])
def test_purge_leaves_no_byte_of_an_entry_for_any_encoder(fate, monkeypatch):
    gone, others = entries("gone"), entries("others")
    Cache("a").put(gone)
    Cache("b").put(gone)
    Cache("a").put(others)
    path = next(cache_folder().iterdir())
    if fate == "evicted":
        monkeypatch.setenv("NEOTAXA_CACHE_GB", "0.00016")
        Cache("a").trim()
    elif fate != "kept":
        path.write_bytes(path.read_bytes().replace(key := min(gone), bytes(2) + key[2:]))
    write_earlier_cache(gone)
    if fate == "kept":
        Cache("a", cache.ACTIVATIONS).put(gone)
    purge([key[:8] for key in gone])
    left = held()
    assert not any(key[8:] in left or each[:4].tobytes() in left for key, each in gone.items())
    assert fate == "with a damaged key" or len(Cache("a").get(others).values) == len(others)


def test_purge_fails_only_if_it_cannot_erase(monkeypatch):
    def refuse(*arguments, **keys):
        raise PermissionError(errno.EACCES, "Permission denied")

    Cache("a").put(values := entries("a"))
    monkeypatch.setattr(sqlite3, "connect", refuse)
    monkeypatch.setattr(Path, "unlink", refuse)
    with monkeypatch.context() as patch:
        patch.setattr(os, "truncate", refuse)
        purge([digest("never cached")[:8]])
        with pytest.raises(PermissionError):
            purge([min(values)[:8]])
    purge([min(values)[:8]])
    assert not held()


def test_other_files_in_the_folder_are_left_alone(monkeypatch):
    (cache_folder() / "models").mkdir()
    for name in ("db.sqlite", "my.activations", "notes.txt", "models/000.sqlite"):
        (cache_folder() / name).write_text("mine")
    for name in ("record", "001", EARLIER):
        with closing(sqlite3.connect(cache_folder() / f"{name}.sqlite")) as database:
            database.executescript("CREATE TABLE vectors (x); CREATE TABLE rows (x)")
    before = files_in(cache_folder())
    monkeypatch.setenv("NEOTAXA_CACHE_GB", "0")
    Cache("a").put(values := entries("a"))
    purge([key[:8] for key in values])
    assert files_in(cache_folder()) == before
