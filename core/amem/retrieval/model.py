"""The fitted ranker: a network with one hidden layer, whose weights are in model.json. `make fit` writes that file."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np

from amem._support.ports import Floats
from amem.retrieval.features import NAMES, SIGNAL_OF
from amem.settings import Ranking

_SIGNALS = [signal for signal in dict.fromkeys(SIGNAL_OF.values()) if signal != "request"]
_IS_REQUEST = np.array([signal == "request" for signal in SIGNAL_OF.values()])
_AS_FITTED = Ranking()
# A product of more rows would wake BLAS threads, which fight the embedding model's.
_MOST_PRODUCTS = 250_000


@dataclass(frozen=True, repr=False)
class Model:
    #: A row for each feature, in the order of `NAMES`, and a column for each hidden unit.
    weights: Floats
    biases: Floats
    outputs: Floats
    intercept: float

    @classmethod
    def loads(cls, text: str) -> "Model":
        stored = json.loads(text)
        # A feature that was added since the fit has no effect until the next one.
        weights = [stored["weights"].get(name, [0] * len(stored["biases"])) for name in NAMES]
        arrays = (np.array(each, np.float32) for each in (weights, stored["biases"], stored["outputs"]))
        return cls(*arrays, intercept=stored["intercept"])

    def dumps(self) -> str:
        def line(values: Floats) -> str:
            return json.dumps([round(value, 3) + 0 for value in values.tolist()])

        rows = ",\n".join(f'    "{name}": {line(row)}' for name, row in zip(NAMES, self.weights, strict=True))
        head = (
            f'"intercept": {self.intercept:.3f},\n  "outputs": {line(self.outputs)},\n  "biases": {line(self.biases)}'
        )
        return f'{{\n  {head},\n  "weights": {{\n{rows}\n  }}\n}}\n'

    def scaled(self, ranking: Ranking) -> "Model":
        if ranking == _AS_FITTED:
            return self
        scales = [1.0 if signal == "request" else getattr(ranking, signal) for signal in SIGNAL_OF.values()]
        return Model(self.weights * np.array(scales, np.float32)[:, None], self.biases, self.outputs, self.intercept)

    def log_odds(self, features: Floats) -> Floats:
        """For each row, of holding something that the reply needs."""
        hidden = np.maximum(self._inputs(features), 0)
        odds: Floats = np.vecdot(hidden, self.outputs) + np.float32(self.intercept)
        return odds

    def shares(self, features: Floats) -> list[dict[str, float]]:
        """For each row, what each signal adds to the log odds of a text with no signal at all; the largest first.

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


@cache
def fitted() -> Model:
    return Model.loads(files("amem.retrieval").joinpath("model.json").read_text("utf-8"))
