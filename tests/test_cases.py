"""The inputs of `cases/`, beside the real data, with the default encoders."""

import numpy as np
import pytest

from neotaxa import embed
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import read_source


@pytest.fixture
def cases(real_data):
    return real_data.parent / "cases"


@pytest.mark.parametrize(
    "name",
    ["week.xlsx", "week.csv.gz", "week-utf16.txt", "week-lines.txt", "week-twin-columns.csv"],
)
def test_the_week_saved_otherwise_has_the_same_texts(cases, name):
    def words(file):
        return [row.content.split() for row in read_source(cases / file, EmbedOptions()).rows]

    assert words(name) == words("week.csv")


def test_labels_in_capitals_are_named_or_joined(cases):
    with pytest.warns(UserWarning, match="'change_pin' and 'CHANGE_PIN'"):
        assert len(read_source(cases / "labelled-case.csv", EmbedOptions()).labels) == 24
    joined = read_source(cases / "labelled-case.csv", EmbedOptions(ignore_label_case=True))
    assert joined.labels == read_source(cases / "labelled.csv", EmbedOptions()).labels


def test_texts_behind_a_long_notice_are_warned_of(cases):
    rows = read_source(cases / "week-long-prefix.csv", EmbedOptions()).rows[:3]
    with pytest.warns(UserWarning, match="3 of 3 texts are longer|3 different texts") as caught:
        embed([row.content for row in rows])
    assert len(caught) == 2


def test_deep_images_get_the_rows_of_the_8_bit_ones(cases):
    found = embed(cases / "depths", size=112)
    assert found.class_names == ["8-bit", "14-bit", "float"]
    plain, *deep = found.features.reshape(3, 3, -1)
    assert (np.array(deep) * plain).sum(2).min() > 0.95


def test_scripts_that_the_default_encoder_only_spells_out_are_warned_of(real_data):
    foreign = ["アプリにログインできません", "где моя карта", "我的卡丢了", "카드를 잃어버렸어요"]
    with pytest.warns(UserWarning, match="much of 4 of 6 texts is unknown"):
        embed([*foreign, "où est ma carte bleue", "my €5 fee"])
