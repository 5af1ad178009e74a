"""Runs items through a Batcher, checks each against its own run, and tells how they were grouped."""

from functools import partial

import numpy as np

import sampan
from sampan.deploy.batching import Batcher
from sampan.deploy.steps.base import Sample
from support.models import assert_same

TEXT_INPUTS = dict.fromkeys(["ids", "mask"], ("int64", ["batch", "length"]))


def text(length, seed=0, words=11):
    ids = np.random.default_rng([seed, length]).integers(1, words, (1, length))
    feeds = {"ids": ids, "mask": np.ones_like(ids)}
    return Sample(None, feeds, fillers={"ids": 0, "mask": 0}, spans=[(0, 0)] * length)


def _relation_or_failure(relate, *arguments):
    """A Batcher would run the items alone, and so hide the fault."""
    try:
        return relate(*arguments)
    except sampan.InternalError as error:
        raise AssertionError(error) from error


def runs_of(predictor, samples, tolerance=2e-5):
    """The number of runs that the samples took."""
    batcher, runs = Batcher(predictor), []
    run = batcher._run
    batcher._run = lambda *arguments: (run(*arguments), runs.append(1))[0]
    batcher._proofs.relate = partial(_relation_or_failure, batcher._proofs.relate)
    for sample, got in zip(samples, batcher.run(samples), strict=True):
        try:
            want = predictor.run(sample.feeds, sample.lods)
        except sampan.InputError:
            assert isinstance(got, sampan.InputError)
            runs.append(1)
            continue
        assert (list(got), got.lods) == (list(want), want.lods)
        for name, array in want.items():
            largest = np.abs(array, dtype=float).max(initial=1, where=np.isfinite(array))
            assert_same(got[name], array, tolerance, tolerance * largest)
    return len(runs)


def padded_batch(lengths, width):
    """The padding holds words too, as the mask alone says what counts."""
    ids = np.concatenate([text(width, item).feeds["ids"] for item in range(len(lengths))])
    return {"ids": ids, "mask": (np.arange(width) < np.array(lengths)[:, None]).astype(np.int64)}


def grouping(source, **options):
    """How a model of TEXT_INPUTS takes texts: padded, joined where their lengths are equal, or alone."""
    samples = [text(3), text(3, 1), text(4), text(4, 1)]
    return {1: "padded", 2: "joined", 4: "alone"}[runs_of(sampan.load(source, **options), samples)]
