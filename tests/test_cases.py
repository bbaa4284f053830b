"""The inputs of `cases/`, beside the real data, with the default encoders."""

import numpy as np
import pandas as pd
import pytest

from neotaxa import Model, embed
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import read_source
from neotaxa.metrics.accuracy import correct_when_matched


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


@pytest.fixture(scope="module")
def desk_of_twelve(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twelve") / "m"
    return Model.create(folder, real_data.parent / "cases/labelled.csv", cache=False)


@pytest.mark.filterwarnings("ignore:embedded texts without", "ignore:.* will wait")
@pytest.mark.parametrize(
    "name",
    [
        *(f"week-{e}" for e in ("html", "disclaimer", "signature", "quoted", "ticket", "by-day")),
        *(f"quiet-{each}" for each in ("template", "languages", "strays")),
    ],
)
def test_a_week_as_people_write_it_gives_the_classes_of_the_clean_one(cases, desk_of_twelve, name):
    by = "day" if name.endswith("day") else None
    week = desk_of_twelve.ingest(cases / f"texts/{name}.csv", stage_by=by, dry_run=True)
    assert len(week.new_classes) == 3 * name.startswith("week")
    if name.startswith("week"):
        ids, labels = week.rows().class_id.to_numpy(), week.rows().label.factorize()[0]
        assert correct_when_matched(ids, labels).mean() >= 0.92


def test_texts_behind_a_long_notice_get_the_rows_of_their_own_words(cases):
    with pytest.warns(UserWarning, match="This message and any files.*40 texts share"):
        found = embed(cases / "week-long-prefix.csv")
    assert (found.features @ found.features.T).mean() < 0.5


def test_clean_texts_pass_unchanged_and_eight_bits_do_not_depend_on_the_batch(real_data):
    texts = pd.read_csv(real_data / "banking77/test.csv").text.str.strip()[::10].tolist()
    rows = embed(texts, cache=False).features
    assert np.array_equal(rows, embed(texts, cache=False, raw_text=True).features)
    np.testing.assert_allclose(embed(texts[5:6], cache=False).features[0], rows[5], atol=1e-2)
    exact = np.load(real_data / "banking77-minilm.npz")["features"][10_003::10]
    assert (rows * exact).sum(1).min() > 0.98


def test_deep_images_get_the_rows_of_the_8_bit_ones(cases):
    found = embed(cases / "depths", size=112)
    assert found.class_names == ["8-bit", "14-bit", "float"]
    plain, *deep = found.features.reshape(3, 3, -1)
    assert (np.array(deep) * plain).sum(2).min() > 0.95


def test_scripts_that_the_default_encoder_only_spells_out_are_warned_of(real_data):
    foreign = ["アプリにログインできません", "где моя карта", "我的卡丢了", "카드를 잃어버렸어요"]
    with pytest.warns(UserWarning, match="much of 4 of 6 texts is unknown"):
        embed([*foreign, "où est ma carte bleue", "my €5 fee"], "all-MiniLM-L6-v2")
