"""Every example in the README and the docs, on small stand-ins for the files that it names."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neotaxa as package
from neotaxa.encoders.lookup import DEFAULTS
from neotaxa.experiment.sweep import SweepFolder
from neotaxa.plugins.registry import Registry
from neotaxa.scenarios import scenario as scenarios

from models import WORDS, topic_texts, write_pictures
from worlds import blobs, settings_for, small_scenario, views_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in PAGES if page.name != "tutorial.md"]  # It is run on the real data.
SMALL_STAGES = {"initial_classes": 4, "new_classes": [2], "class_order": "sorted"}
SMALL_STAGES |= {"labelled_rows": 0.5, "new_rows": 0.5, "old_rows": 5}
STAND_INS = {"--views 63": "--views 3", "0,1,2": "0", "[0, 1, 2]": "[0]", "49 45": "1 0"}
STAND_INS |= {"task-specific-datasets/banking_data": "banking77"}
STAND_INS |= {"initial_rows=2000": "initial_rows=60", "stage_rows=500": "stage_rows=60"}
STAND_INS |= {"--train-blocks 2": "--train-blocks 1", "train_blocks=2": "train_blocks=1"}
STAND_INS |= {"tune tickets": "tune tickets --train-blocks 1"}
STAND_INS |= {"Art,Clipart": "photo,sketch"}

pytestmark = pytest.mark.filterwarnings("ignore")


def examples(page):
    """Its Python blocks, and the `neotaxa` lines of its shell blocks."""
    text = page.read_text("utf-8").replace("\\\n", "")
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            yield language, block
        elif language == "sh":
            lines = re.findall(r"^(?:scripts/)?neotaxa ([^#\n]*)", block, re.MULTILINE)
            yield from ((language, line) for line in lines)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, (x, axes) = tmp_path_factory.mktemp("docs"), blobs(range(16), 40)
    domains = np.resize(["photo", "sketch", "cartoon", "art_painting"], len(x))
    for name in ("banking77", "cifar100-dinov2s", "pacs"):
        np.savez(folder / name, features=x, labels=axes, views=views_of(x), domain=domains)
    words, rows = WORDS.split()[6:], range(120)
    table = pd.DataFrame({"label": [words[n % 6] for n in rows]})
    table["text"] = [f"{label} {label} {' '.join(str(n))}" for n, label in enumerate(table.label)]
    table["opened"] = [f"2024-01-{1 + n // 9:02}" for n in rows]
    (folder / "banking77").mkdir()
    for name in ("labelled", "banking77/train"):
        table.to_csv(folder / f"{name}.csv", index=False)
    table.assign(text="my " + table.text).to_csv(folder / "week-1.csv", index=False)
    table.assign(label=table.label.mask(table.index >= 115)).to_csv(folder / "tickets.csv")
    (folder / "names.txt").write_text("\n".join(words))
    write_pictures(folder / "photos", [f"{'abcd'[n % 4]}/{n}.png" for n in range(24)])
    names = [f"{'abcdef'[n % 6]}/{n}.png" for n in range(6 * 14)]
    write_pictures(folder / "images", names)
    write_pictures(
        folder / "domains", [f"{each}/{n}" for each in ("photo", "sketch") for n in names]
    )
    shutil.copytree(ROOT / "examples", folder / "examples")
    # What the pages call mine.py holds their own classes.
    blocks = [code for page in PAGES for _, code in examples(page) if "\nclass " in code]
    (folder / "mine.py").write_text("\n".join(blocks))
    return folder


@pytest.fixture
def briefly(monkeypatch, without_reports, sentences, vision):
    """Tiny default encoders, two stages for each preset, and few epochs."""
    monkeypatch.setitem(DEFAULTS, "texts", str(sentences))
    monkeypatch.setitem(DEFAULTS, "images", str(vision))
    monkeypatch.setattr(SweepFolder, "write_report", lambda folder: None)
    read, build = scenarios.read_scenario_file, Registry.build

    def shortened(source):
        values = read(source)
        if source == "folder" or "protocol" in values:
            return values
        return (
            values
            | SMALL_STAGES
            | ({"domains": ["photo", "sketch"]} if "domains" in values else {})
        )

    def quick(self, given, settings=None):
        few = settings_for(given) if isinstance(given, str) else {}
        return build(self, given, few | dict(settings or {}) or settings)

    monkeypatch.setattr(scenarios, "read_scenario_file", shortened)
    monkeypatch.setattr(Registry, "build", quick)


def given_by_the_reader():
    """The names that examples use without making them, apart from the package's own."""
    x, labels = blobs(range(6), 20)
    engine = package.Engine()
    engine.learn(x, labels)
    return {
        **{name: getattr(package, name) for name in package.__all__},
        "x": x,
        "texts": topic_texts(range(6), 20)[0],
        "features": x,
        "labels": labels,
        "dates": [f"2024-{1 + n // 40:02}-01" for n in range(len(x))],
        "source": [(x[:50], range(50)), (x[50:], range(50, 120))],
        "engine": engine,
        "scenario": small_scenario(),
    }


@pytest.mark.usefixtures("briefly")
@pytest.mark.parametrize("page", [p for p in PAGES if [*examples(p)]], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, files, clip, vision, neotaxa, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    names = given_by_the_reader()
    encoders = {f"ViT-{size}-quickgelu/openai": str(clip) for size in ("B-16", "L-14")}
    encoders |= dict.fromkeys(("all-MiniLM-L6-v2", "all-mpnet-base-v2"), DEFAULTS["texts"])
    encoders |= {"facebook/dino-vitb16": str(vision), "microsoft/resnet-50": str(vision)}
    for language, code in examples(page):
        for real, small in (STAND_INS | encoders).items():
            code = code.replace(real, small)
        if language == "sh":
            status, _, error = neotaxa(code)
            assert status == 0, f"{code}: {error}"
            continue
        if "from_avalanche" in code:
            from neotaxa.integrations.avalanche import to_avalanche

            names |= {"benchmark": to_avalanche(small_scenario(), seed=0), "backbone": lambda x: x}
        exec(compile(code, page.name, "exec"), names)
        if "known.class_names" in code:  # Five of its rows have no label.
            assert len(names["names"]) == 115


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: neotaxa\.(\w+)$", (ROOT / "docs/reference/api.md").read_text("utf-8"), re.MULTILINE
    )
    assert {*listed} == {*package.__all__, "testing"}
