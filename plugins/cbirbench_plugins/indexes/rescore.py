"""The `rescore` index."""

from cbirbench import RescoringIndex, hookimpl, param


class Rescore(RescoringIndex):
    """Hamming distance, with the top ordered again by the cosine distance of real vectors, which count as bytes."""

    rescored = param(100, "how many of the nearest rows are rescored, with all that tie with the last", low=1)
    rescore_with = param(
        "outputs",
        "the real vectors: the outputs that the bits are the signs of, or the features that those come from",
        choices=("outputs", "features"),
    )


@hookimpl
def register() -> list:
    return [Rescore]
