"""From a request to recalled text, in steps: query, candidates, features, score, pack, render."""
