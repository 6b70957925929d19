"""Trains the network by weighted logistic loss, with Adam. No library's network can be kept monotonic."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from amem._support.ports import Floats, Mask
from amem.retrieval.features import INCREASING, NAMES
from amem.retrieval.model import Model
from benchmarks.fit.stores import Examples

NETWORKS = 3
HIDDEN = 40
STEPS = 4000
BATCH = 1536
RATE = 0.01
WEIGHT_DECAY = 1e-3
# Each batch has this share of needed rows, and their weights make up for that.
_SHARE_NEEDED = 0.25
# A feature that is seldom set is not scaled up beyond this.
_LEAST_SPREAD = 0.12
# Weight decay switches many units off.
_LEAST_OUTPUT = 0.02
# The share of requests that are taken to need no memory.
_SHARE_NEEDLESS = 0.25


def train(examples: Sequence[tuple[Examples, float]]) -> Model:
    """The mean of several networks, which varies far less with the seed than one does, and is itself one network.

    Each probe's examples come with the probe's weight.
    """
    features = np.concatenate([each.features for each, _ in examples])
    is_needed = np.concatenate([each.is_needed for each, _ in examples])
    weights = np.concatenate([each.weights * weight for each, weight in examples]).astype(np.float64)
    networks = [_network(features, is_needed, weights, np.random.default_rng(seed)) for seed in range(NETWORKS)]
    inputs, biases, outputs, intercepts = (np.concatenate(parts, axis=-1) for parts in zip(*networks, strict=True))
    is_used = np.abs(outputs) > _LEAST_OUTPUT
    need_weights, need_intercept = _need(examples)
    return Model(
        weights=inputs[:, is_used],
        biases=biases[is_used],
        outputs=outputs[is_used] / NETWORKS,
        intercept=float(intercepts.mean()),
        need_weights=need_weights,
        need_intercept=need_intercept,
    )


def _network(features: Floats, is_needed: Mask, weights: np.ndarray, lot: np.random.Generator) -> list[Floats]:
    """The hidden units' weights, biases and outputs, and the intercept."""
    mean, spread = features[::7].mean(axis=0), np.maximum(features[::7].std(axis=0), _LEAST_SPREAD)

    # Rows are drawn by weight, the needed ones far more often. The intercept is corrected for that at the end.
    needed = int(BATCH * _SHARE_NEEDED)
    draws = [
        lot.choice(np.flatnonzero(side), (STEPS, size), p=weights[side] / weights[side].sum())
        for side, size in ((is_needed, needed), (~is_needed, BATCH - needed))
    ]
    labels = (np.arange(BATCH) < needed).astype(np.float32)
    oversampling = np.log(needed / (BATCH - needed) * weights[~is_needed].sum() / weights[is_needed].sum())

    # A unit adds or subtracts for good. An increasing feature's weights have the sign of their unit.
    signs = np.where(np.arange(HIDDEN) % 2, -1, 1).astype(np.float32)
    increasing = np.array([name in INCREASING for name in NAMES])
    parameters = [
        lot.normal(0, 0.05, (len(NAMES), HIDDEN)).astype(np.float32),
        np.zeros(HIDDEN, np.float32),
        signs * np.float32(0.2),
        np.zeros(1, np.float32),
    ]
    inputs, biases, outputs, intercept = parameters
    momenta, scales = ([np.zeros_like(each) for each in parameters] for _ in range(2))
    for step, rows in enumerate(np.hstack(draws), 1):
        batch = (features[rows] - mean) / spread
        hidden = np.maximum(batch @ inputs + biases, 0)
        errors = (0.5 + 0.5 * np.tanh((hidden @ outputs + intercept) / 2) - labels) / BATCH
        back = errors[:, None] * outputs * (hidden > 0)
        gradients = (
            batch.T @ back + WEIGHT_DECAY * inputs,
            back.sum(axis=0),
            errors @ hidden + WEIGHT_DECAY * outputs,
            errors.sum(),
        )
        rate = RATE * min(step / 50, 1) * (1 - step / STEPS)
        for parameter, gradient, momentum, scale in zip(parameters, gradients, momenta, scales, strict=True):
            momentum += 0.1 * (gradient - momentum)
            scale += 0.01 * (gradient**2 - scale)
            parameter -= rate * momentum / (np.sqrt(scale) + 1e-8)
        outputs[:] = signs * np.maximum(outputs * signs, 0)
        inputs[increasing] = signs * np.maximum(inputs[increasing] * signs, 0)
    raw = inputs / spread[:, None]
    return [raw, biases - mean @ raw, outputs, intercept - oversampling]


def _need(examples: Sequence[tuple[Examples, float]]) -> tuple[Floats, float]:
    known = [(each.of_need, each.is_needed.any(), weight) for each, weight in examples if each.of_need is not None]
    features, labels, weights = map(np.array, zip(*known, strict=True))
    balance = {True: 1, False: _SHARE_NEEDLESS / (1 - _SHARE_NEEDLESS) * weights[labels].sum() / weights[~labels].sum()}
    fitted = LogisticRegression(C=3, class_weight=balance, max_iter=1000).fit(
        features, labels, weights / weights.mean()
    )
    return fitted.coef_[0].astype(np.float32), float(fitted.intercept_[0])
