"""The fitted ranker, whose weights are in model.json. `make fit` writes that file.

A network with one hidden layer scores each text, and a logistic regression tells whether the request needs any.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.resources import files

import numpy as np

from amem._support.ports import Floats
from amem.retrieval.features import NAMES, OF_NEED, SIGNAL_OF
from amem.settings import Ranking

_SIGNALS = [signal for signal in dict.fromkeys(SIGNAL_OF.values()) if signal != "request"]
_IS_REQUEST = np.array([signal == "request" for signal in SIGNAL_OF.values()])
_AS_FITTED = Ranking()
# The most multiplications in one matrix product. More would wake BLAS threads, which compete with the embedder's.
_MOST_PRODUCTS = 250_000


@dataclass(frozen=True, kw_only=True, repr=False)
class Model:
    #: A row for each feature, in the order of `NAMES`, and a column for each hidden unit.
    weights: Floats
    biases: Floats
    outputs: Floats
    intercept: float
    #: A weight for each name in `OF_NEED`.
    need_weights: Floats
    need_intercept: float

    @classmethod
    def loads(cls, text: str) -> "Model":
        stored = json.loads(text)
        # A feature that was added since the fit has no effect until the next one.
        weights = [stored["weights"].get(name, [0] * len(stored["biases"])) for name in NAMES]
        return cls(
            weights=np.array(weights, np.float32),
            biases=np.array(stored["biases"], np.float32),
            outputs=np.array(stored["outputs"], np.float32),
            intercept=stored["intercept"],
            need_weights=np.array([stored["need"].get(name, 0) for name in OF_NEED], np.float32),
            need_intercept=stored["need"]["intercept"],
        )

    def dumps(self) -> str:
        """The model as JSON, with a line for each feature."""
        need = dict(zip(OF_NEED, _rounded(self.need_weights), strict=True))
        stored = {
            "need": {"intercept": round(self.need_intercept, 3), **need},
            "intercept": round(self.intercept, 3),
            "outputs": _rounded(self.outputs),
            "biases": _rounded(self.biases),
            "weights": dict(zip(NAMES, map(_rounded, self.weights), strict=True)),
        }
        return re.sub(r"\[[^\]]*\]", lambda row: json.dumps(json.loads(row[0])), json.dumps(stored, indent=2)) + "\n"

    def scaled(self, ranking: Ranking) -> "Model":
        if ranking == _AS_FITTED:
            return self
        scales = [1.0 if signal == "request" else getattr(ranking, signal) for signal in SIGNAL_OF.values()]
        return replace(self, weights=self.weights * np.array(scales, np.float32)[:, None])

    def need(self, features: Floats) -> float:
        """The log odds that the request needs any memory."""
        return float(features @ self.need_weights) + self.need_intercept

    def log_odds(self, features: Floats) -> Floats:
        """For each row of features, the log odds that its text holds something that the reply needs."""
        hidden = np.maximum(self._inputs(features), 0)
        odds: Floats = np.vecdot(hidden, self.outputs) + np.float32(self.intercept)
        return odds

    def shares(self, features: Floats) -> list[dict[str, float]]:
        """For each row, each signal's contribution to the log odds, relative to a text with no signals. Largest first.

        A hidden unit's change is divided among its inputs in proportion to them (DeepLIFT's rescale rule).
        """
        inputs, neutral = self._inputs(features), self._inputs(features[:1] * _IS_REQUEST)
        change = inputs - neutral
        slopes = (np.maximum(inputs, 0) - np.maximum(neutral, 0)) / np.where(change == 0, 1, change)
        by_feature = features * np.einsum("nh,fh->nf", slopes * self.outputs, self.weights)
        by_signal = np.add.reduceat(by_feature[:, ~_IS_REQUEST], self._signal_starts, axis=1)
        order = np.argsort(-np.abs(by_signal), axis=1).tolist()
        return [
            {_SIGNALS[each]: shares[each] for each in largest_first if shares[each]}
            for shares, largest_first in zip(by_signal.tolist(), order, strict=True)
        ]

    @cached_property
    def _signal_starts(self) -> list[int]:
        return [list(SIGNAL_OF.values()).index(signal) for signal in _SIGNALS]

    def _inputs(self, features: Floats) -> Floats:
        step = _MOST_PRODUCTS // self.weights.size
        products = [features[start : start + step] @ self.weights for start in range(0, len(features), step)]
        inputs: Floats = np.concatenate(products) + self.biases
        return inputs


def _rounded(values: Floats) -> list[float]:
    return [round(value, 3) or 0 for value in values.tolist()]


@cache
def fitted() -> Model:
    return Model.loads(files("amem.retrieval").joinpath("model.json").read_text("utf-8"))
