import pytest

from neotaxa import InputError
from neotaxa.data.class_names import read_class_names

PLAIN = {"card lost": "card lost", "fee": "fee"}
CODED = {"n1": "card lost", "n2": "fee"}


@pytest.fixture
def read(tmp_path):
    def call(text, name="names.txt", encoding=None):
        (tmp_path / name).write_bytes(text.encode(encoding or "utf-8"))
        return read_class_names(tmp_path / name, None, encoding)

    return call


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("card lost\nfee", PLAIN),
        ('\ufeffClass name\r\n\r\n "card lost" \r\nfee;;\r\nCard_Lost\r\n', PLAIN),
        ("n1,card lost\nn2,fee\n", CODED),
        ('code;name\n"n1";"card lost"\n\n"n2";"fee"\n', CODED),
        ("n1 card lost\nn2 fee\n", CODED),
        ("card lost\tn1\nfee\tn2\n", CODED),
        ("CL = card lost\nF = fee\n", {"CL": "card lost", "F": "fee"}),
        ("1,crane\n2,crane\n", {"1": "crane (1)", "2": "crane (2)"}),
    ],
)
def test_names_come_with_codes_or_without(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["lost, stolen", "card fee"],
        ["card: lost", "card: fee"],
        ["3d secure", "2fa reset", "fee", "card lost"],
        ["fee"],
    ],
)
def test_a_name_may_hold_separators_and_digits(read, names):
    assert [*read("\n".join(names)).values()] == names


def test_quotes_keep_a_name_whole(read):
    assert [*read('"Cards, lost"\n"Fees, high"\n')] == ["Cards, lost", "Fees, high"]


def test_a_table_is_read_by_its_header(read):
    assert read("Name,checked\ncard lost,yes\nfee,no\n", "names.csv") == PLAIN
    assert read('name;code\n"card\nlost";n1\nfee;n2\n', "names.csv") == CODED
    assert read("n1,card lost\nn2,fee\n", "names.csv") == CODED
    with pytest.warns(UserWarning, match="start at .*line 4"):
        assert read("Our classes\n\nname\ncard lost\nfee\n", "names.csv") == PLAIN


def test_json_and_other_encodings_are_read(read):
    assert read('["card lost", "fee"]', "names.json") == PLAIN
    assert read('{"n1": "card lost", "n2": "fee"}', "names.json") == CODED
    assert read("café", encoding="cp1252") == {"café": "café"}


def test_a_title_above_codes_is_named_and_left_out(read):
    with pytest.warns(UserWarning, match="line 1 for a title"):
        assert read("Our classes\nn1,card lost\nn2,fee\n") == CODED


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("\n \n", "names.txt", "has no names"),
        ("n1,card\nn2,fee\nrefund\n", "names.txt", "line 3 has 'refund'"),
        ("n1,card\nn2,fee\nn1,refund\n", "names.txt", "calls 'n1' both"),
        ("code,name\n", "names.csv", "has no names"),
        ("code,name\nn1,card\nn2,\n", "names.csv", "line 3 has no 'name'"),
        ("code,name\nn1,card\nn1,fee\n", "names.csv", "calls 'n1' both"),
        ("[1, 2]", "names.json", "JSON list of names"),
        ('{"n1": 1}', "names.json", "one JSON object"),
    ],
)
def test_what_is_unclear_is_refused(read, text, name, cause):
    with pytest.raises(InputError, match=cause):
        read(text, name)
