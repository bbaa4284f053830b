from dataclasses import dataclass

import pytest

from neotaxa import InputError, setting
from neotaxa.base.settings import descriptions, parse_pairs, read_yaml, validated


@dataclass(frozen=True)
class Knobs:
    rate: float = setting(0.1, "How fast.")
    steps: int = 3
    on: bool = True


def test_set_values_take_the_type_of_their_field():
    values = parse_pairs(["rate=1e-3", "steps = 7", "on=no"])
    assert validated(Knobs, values, "setting") == Knobs(0.001, 7, False)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("rat=1", "unknown setting 'rat'; did you mean 'rate'"),
        ("zzz=1", "choose from on, rate, steps"),
        ("steps=1.5", "'steps' cannot be 1.5"),
        ("rate=.nan", "finite"),
        ("rate", "KEY=VALUE"),
        ("rate=[1", "not valid YAML"),
    ],
)
def test_a_bad_setting_is_named(pair, message):
    with pytest.raises(InputError, match=message):
        validated(Knobs, parse_pairs([pair]), "setting")


def test_a_changed_default_keeps_its_help():
    @dataclass(frozen=True)
    class Faster(Knobs):
        rate: float = 1.0

    assert descriptions(Faster)["rate"] == "How fast."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it_reads_the_same(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("# title\r\n\r\nname: café\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == {"name": "café"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: 2\na: 3\n", "line 3.*'a' is given twice"),
        (b"- 1\n", "key: value"),
        (b"", "key: value"),
        (b"a: caf\xe9\n", "UTF-8"),
        (b"a: !!python/name:os.getcwd\n", "line 1"),
    ],
)
def test_unusable_yaml_names_the_cause(tmp_path, content, message):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "a.yaml")
