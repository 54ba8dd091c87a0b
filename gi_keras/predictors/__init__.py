"""The predictor that `GIModel` builds when it is given none."""
