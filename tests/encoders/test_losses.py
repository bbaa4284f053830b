import warnings

import pytest

from neotaxa import embed


def warned(*arguments, **keys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        embed(*arguments, **keys)
    return [str(each.message) for each in caught if each.category is UserWarning]


@pytest.mark.parametrize(("family", "most"), [("sentences", 510), ("clip", 14)])
def test_cut_texts_are_counted_also_when_they_come_from_the_cache(request, family, most):
    encoder, opening = request.getfixturevalue(family), "red " * 16 * most
    assert warned(["red " * 2 * most, "cat"], encoder) == []
    (cut,) = warned([opening + "cat", "cat", opening + "cat"], encoder)
    assert cut.startswith("2 of 3 texts are longer than")
    for _ in range(2):
        cut, same = warned([opening + "cat", opening + "dog", "blue " + opening], encoder, views=1)
        assert cut.startswith("3 of 3")
        assert same.startswith("2 different texts got the same embedding")


def test_a_script_that_the_tokenizer_lacks_gets_a_multilingual_encoder_named(sentences):
    unknown, same = warned(["我的卡丢了", "请问手续费", "red cat"], sentences)
    assert "2 of 3 texts is unknown" in unknown
    assert "--encoder paraphrase-multilingual" in unknown
    assert same.startswith("2 different texts")
    assert warned([*(f"my card {n}" for n in range(30)), "lost 😀"], sentences) == []
