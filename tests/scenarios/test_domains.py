from collections import Counter

import numpy as np
import pytest

from neotaxa import InputError, Scenario, embed, run
from neotaxa.scenarios.scenario import plan_of

from models import write_pictures
from worlds import blobs, shifted

X, LABELS = blobs(range(5), 50)


def scenario(domains, **keys):
    keys = {"initial_classes": 4, "new_classes": [0, 1], "new_rows": 20, "old_rows": 8} | keys
    x, labels = np.concatenate([X, shifted(X)]), np.tile(LABELS, 2)
    domain = np.repeat(["photo", "Line art"], len(X))
    return Scenario.from_arrays(x, labels, domain=domain, domains=domains, **keys)


def test_each_stage_draws_from_its_mix_and_is_tested_on_all_domains_so_far():
    mixed = scenario(["photo", {"photo": 3, "line_art": 1}, "LineArt"])
    stages, in_photo = plan_of(mixed).stages(), plan_of(mixed).dataset.domains == 1
    assert [Counter(in_photo[stage.rows].tolist()) for stage in stages] == [
        {
            True: sum(
                int(0.8 * n)
                for n in np.bincount(np.tile(LABELS, 2)[training(mixed) & in_photo])[:4]
            )
        },
        {True: 4 * 6, False: 4 * 2},
        {False: 4 * 8 + 20},
    ]
    assert [len(set(in_photo[stage.test_rows])) for stage in stages] == [1, 2, 2]
    assert not set(stages[0].rows) & set(stages[1].rows)


def training(each):
    return ~np.isin(np.arange(2 * len(X)), plan_of(each).stages()[-1].test_rows)


def test_accuracy_is_given_by_domain_and_for_the_open_set():
    keys = {"new_classes": [1], "old_rows": 30, "scored_on": "stream"}
    first, second = run(scenario(["photo", "Line art"], **keys), "frozen").summary.stages
    assert (first.per_domain, first.open_set) == ({"photo": 100}, None)
    assert second.per_domain == {"Line art": pytest.approx(100 * 120 / 140)}
    assert second.open_set.model_dump() == {"os": 80, "os_star": 100, "unk": 0, "hos": 0}


def test_a_fixed_order_holds_for_every_seed():
    assert plan_of(scenario(["photo"] * 3, old_rows=2, fixed_order=True)).stages(seed=5)[
        2
    ].introduced == (4,)


@pytest.mark.parametrize(
    ("domains", "message"),
    [
        (["photo"], "must list 3"),
        (["photo", "foto", "photo"], "did you mean 'photo'"),
        (["photo", {}, "photo"], "cannot be"),
    ],
)
def test_domains_that_do_not_fit_are_refused(domains, message):
    with pytest.raises(InputError, match=message):
        scenario(domains)


def test_data_without_domains_is_refused():
    with pytest.raises(InputError, match="needs domains"):
        Scenario.from_arrays(X, LABELS, initial_classes=4, new_classes=[1], domains=["a", "b"])


def test_a_folder_tree_gives_the_domains(tmp_path, vision):
    write_pictures(
        tmp_path, [f"{d}/{c}/1.png" for d in ("Art", "Real World") for c in ("cat", "dog")]
    )
    found = embed(tmp_path, vision)
    assert (found.class_names, found.domain) == (["cat", "dog"], ["Art"] * 2 + ["Real World"] * 2)
    assert embed(tmp_path, vision, domain_folders=False).class_names == ["Art", "Real World"]


def test_visda_takes_train_and_validation_for_domains(tmp_path, vision):
    names = "aeroplane bicycle bus car horse knife motorcycle person plant skateboard train truck"
    files = [
        f"{d}/{c}/{n}.png" for d in ("train", "validation") for c in names.split() for n in range(5)
    ]
    visda = Scenario.load(
        "visda", write_pictures(tmp_path, [*files, "test/trunk01/1.png"]), encoder=vision
    )
    dataset, (source, target) = plan_of(visda).dataset, plan_of(visda).stages(seed=3)
    assert set(dataset.names_of(source.rows)) == {
        "bicycle",
        "bus",
        "car",
        "motorcycle",
        "train",
        "truck",
    }
    assert {item.partition("/")[0] for item in dataset.items[target.rows]} == {"validation"}
