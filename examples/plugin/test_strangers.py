from neotaxa.testing import check_strategy


def test_it_keeps_the_contract():
    check_strategy("strangers")
