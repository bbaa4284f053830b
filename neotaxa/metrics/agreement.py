"""How well two partitions of the same rows agree, without a match of their parts."""

from neotaxa.metrics.accuracy import Ints


def agreement(predicted: Ints, truth: Ints) -> dict[str, float]:
    """Normalised mutual information and the adjusted Rand index, times 100. Id -1 is one part."""
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    return {
        "nmi": 100 * float(normalized_mutual_info_score(truth, predicted)),
        "ari": 100 * float(adjusted_rand_score(truth, predicted)),
    }
