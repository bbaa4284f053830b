"""What is left out of a text, and how the rest is embedded."""

import json
import shutil
import zlib

import numpy as np
import pytest
import torch

from neotaxa import Engine, embed
from neotaxa.data.tables import text_row
from neotaxa.encoders.boilerplate import boilerplate, without
from neotaxa.encoders.languages import foreign, main_languages
from neotaxa.encoders.lookup import encoder_for
from neotaxa.encoders.wrappers import own_words
from neotaxa.ops.eight_bits import EightBits, has_eight_bits
from neotaxa.storage.encoder_version import Version

from models import topic_texts

CPU = torch.device("cpu")
SAID = "My card was declined at the shop."
GERMAN = ["Meine Karte ist noch nicht angekommen.", "Wie entsperre ich meine Geheimzahl?"] * 2


@pytest.mark.parametrize(
    "wrapped",
    [
        f"<html><head><style>p {{}}</style></head><body><p>{SAID}</p><br>&nbsp;</body></html>",
        f'<div>{SAID}</div><div class="gmail_quote">Is it <b>fine</b> now?</div>',
        f"{SAID}\n\nOn 3 May, Help <help@example.com> wrote:\n> We will look into it.",
        f"{SAID}\r\n\r\nFrom: Help\r\nSent: Monday\r\nSubject: Card\r\n\r\nWe will look into it.",
        f"{SAID}\nKind regards,\nAnn Lee\nExample Ltd",
        f"{SAID}\n\nSent from my phone",
        f"> Did it work?\n{SAID}",
        f"{SAID} https://example.com/a?b=1 ann.lee+bank@example.com",
        f"#INC-204816 {SAID} 020 7946 0958",
    ],
)
def test_a_wrapper_is_left_out(wrapped):
    assert own_words(wrapped)[0] == SAID


@pytest.mark.parametrize(
    "text",
    [
        "How do I centre a <div> when a < b & c > d?",
        "I paid $25000, then 12,500.75 and 30000€, on 2024-03-01 for an RTX4090.",
        "It fails.\nThanks, but that did not help with the transfer that I made.",
        "Two things:\n- my card\n- my PIN",
        "From: London, to: Paris",
        "https://example.com 1234567",
        "a b c\n" + "\n" * 50_000 + "d",
    ],
    ids=range(7),
)
def test_a_text_without_one_stays_as_it_is(text):
    assert own_words(text)[0].split()[0] == text.split()[0]
    assert own_words(text)[0] == text or text.startswith("http")


@pytest.mark.parametrize(
    "frame",
    [
        "FYI\n\nFrom: Ann\nSent: Monday\nSubject: Help\n\n{}",
        "Can you take this one?\n---- Forwarded message ----\nFrom: Ann\nDate: 3 May\n\n{}",
        'FYI<br><div class="gmail_quote">{}</div>',
        "Hello support team,\n\nOn 3 May, Bob wrote:\n> Is it solved?\n\n{}",
        "Hello support team,\nThank you,\n{}",
        "Ticket opened by a customer\nFrom: Ann\nSubject: Help\n\n{}",
        "Why a <script> tag? I tried </div> when i<n. {}",
    ],
)
def test_the_message_stays_wherever_it_stands(frame):
    assert SAID in own_words(frame.format(SAID))[0]


def by_words(texts):
    """A bag of words."""
    rows = np.zeros((len(texts), 512), np.float32)
    for row, text in zip(rows, texts, strict=True):
        row[[zlib.crc32(word.strip(".:").encode()) % 512 for word in text.lower().split()]] = 1
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def chatter(n, about=""):
    words = np.random.default_rng(len(about)).choice([*"abcdefghijklmnopqrstuvwxyz"], (n, 8, 2))
    return [" ".join([*map("".join, each), *about.split()]) + "." for each in words]


def left_of(texts):
    runs = {run for passage in boilerplate(texts, by_words) for run in passage.runs}
    return [without(text, runs) for text in texts]


@pytest.mark.parametrize(
    "frame",
    [
        "{text} This note is private, and must not be passed on to anybody.",
        "Dear team, {text}",
        "[EXTERNAL] {text}",
        "Sent through the form on our own site {text}",
    ],
)
def test_a_passage_that_many_texts_share_is_learned_and_left_out(frame):
    texts = chatter(100)
    assert left_of([frame.format(text=each) for each in texts[:25]] + texts[25:]) == texts


def test_a_shared_passage_stays_if_it_is_the_subject_or_all_that_is_said():
    error = "The payment gateway refused this card with a timeout error."
    texts = [f"{error} {each}" for each in chatter(20, "payment gateway timeout error")]
    texts += [f"Where is the new card that I ordered last week? {n}" for n in "abcdefgh"]
    texts += [f"Outage: {each}" for each in chatter(20, "power is down")] + chatter(200)
    assert left_of(texts) == texts


def test_only_a_language_with_some_rows_is_foreign():
    texts = [SAID, "pin blocked", *GERMAN, "Necesito cancelar una transferencia de ayer."]
    assert foreign(texts, ["en"]) == dict.fromkeys(range(2, 6), "de")
    assert not foreign(texts, ["en", "de"])
    assert main_languages(texts, ["en"]) == {"de"}
    assert not main_languages(texts + [SAID] * 100, ["en"])


def test_what_is_left_out_is_said_once_and_kept_with_an_engine(sentences, tmp_path):
    texts, labels = topic_texts(range(3))
    wrapped = [f"<p>{text}</p>" for text in texts]
    with pytest.warns(UserWarning, match="markup in 120 texts"):
        (engine := Engine(encoder=sentences)).learn(wrapped, labels)
    engine.save(tmp_path)
    engine = Engine.load(tmp_path)
    assert engine.discover(wrapped).items == tuple(wrapped)
    np.testing.assert_allclose(engine.predict_proba(wrapped), engine.predict_proba(texts))


def test_raw_text_and_an_earlier_model_take_a_text_as_it_is(sentences):
    plain, raw = embed(["red cat", "<p>red cat</p>"], sentences, raw_text=True).features
    assert not np.allclose(plain, raw)
    earlier = encoder_for("texts", sentences, CPU, None, Version(extraction=3))
    start = "red " * 600
    cut = earlier.encode([start + "cat " * 600, start])
    assert earlier.is_literal
    torch.testing.assert_close(cut[0], cut[1])


def test_a_long_text_is_the_mean_of_its_pieces_up_to_a_limit(sentences):
    texts = ["red " * 400, "cat " * 400, "red " * 400 + "cat " * 400]
    red, cat, both = embed(texts, sentences).features
    np.testing.assert_allclose(both, (red + cat) / np.linalg.norm(red + cat), atol=0.01)
    with pytest.warns(UserWarning, match="1 of 1 texts are longer"):
        embed(["red " * 8000], sentences)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_bert_gives_the_rows_of_sentence_transformers(deep_sentences, pooling, tmp_path):
    folder = shutil.copytree(deep_sentences, tmp_path / "m")
    config = json.loads((file := folder / "1_Pooling/config.json").read_text())
    file.write_text(json.dumps(config | {"pooling_mode": pooling}))
    texts = ["Red cat", "a", "my card " * 30, "the fee", "é 中"]
    encoder = encoder_for("texts", folder, CPU, None)
    ours = encoder._embedded(texts, False)
    assert "model" not in vars(encoder)
    theirs = encoder.model.encode(texts, convert_to_tensor=True, normalize_embeddings=True)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "prompt"), [("e5-small-v2", "query: "), ("m", "a photo of ")])
def test_an_encoder_gets_the_prompt_that_it_expects(sentences, name, prompt, tmp_path):
    folder = shutil.copytree(sentences, tmp_path / name)
    listed = {"prompts": {"query": "this text", "Clustering": prompt} if name == "m" else {}}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(listed))
    expected = embed([prompt + "red cat"], sentences).features
    np.testing.assert_allclose(embed(["red cat"], folder).features, expected, atol=1e-6)


@pytest.mark.skipif(not has_eight_bits(CPU), reason="needs an x86 processor with AVX2")
def test_eight_bits_are_near_float32_and_the_same_in_any_batch():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(128, 256).requires_grad_(False), torch.randn(3, 5, 128)
    x[1] *= 1000
    with EightBits():
        together, alone = layer(x), layer(x[:1])
    assert torch.equal(together[:1], alone)
    assert not torch.equal(together, layer(x))
    assert torch.cosine_similarity(together, layer(x), dim=2).min() > 0.999


def test_a_long_page_is_shown_by_its_text_and_not_by_its_styles():
    page = f"<html><style>{'p { color: red }' * 50}</style><body><p>{SAID}</p></body></html>"
    assert text_row(page, "")[:2] == (SAID, page)
    assert text_row(f"<p>{SAID}</p>", "").item == f"<p>{SAID}</p>"
