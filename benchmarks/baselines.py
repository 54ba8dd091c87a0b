"""The paper's model in plain Keras, and its three networks with nothing between them."""

import keras
from keras import layers, ops


def build_predictor() -> keras.Model:
    last = layers.Dense(10, "softmax", dtype="float32")
    return keras.Sequential([layers.Flatten(), layers.Dense(100, "relu"), last])


def _build_mlp(units: int) -> keras.Model:
    return keras.Sequential(
        [layers.Dense(100, "relu"), layers.Dense(100, "relu"), layers.Dense(units)]
    )


class Plain(keras.Model):
    """Gumbel-Softmax with fresh noise for every logit, and one-hot groups at inference."""

    def __init__(self, d: int, k: int, generator: str) -> None:
        super().__init__()
        self.shape = (-1, k, d)
        self.generator = layers.Dense(k * d) if generator == "dense" else _build_mlp(k * d)
        self.selector, self.predictor = _build_mlp(k), build_predictor()
        self.seeds = keras.random.SeedGenerator(1)

    def choose(self, logits, training):
        if not training:
            best = ops.argmax(logits, axis=1)
            return ops.one_hot(best, self.shape[1], axis=1, dtype=self.compute_dtype)
        noise = keras.random.uniform(ops.shape(logits), 1e-6, 1 - 1e-6, "float32", self.seeds)
        gumbel = ops.cast(-ops.log(-ops.log(noise)), self.compute_dtype)
        return ops.softmax(2 * (logits + gumbel), axis=1)

    def call(self, x, training=False):
        groups = self.choose(ops.reshape(self.generator(x), self.shape), training)
        values = ops.sum(groups * x[:, None], axis=2) / ops.maximum(ops.sum(groups, axis=2), 1e-3)
        if training:
            x_hat = ops.sum(groups * values[:, :, None], axis=1)
            self.add_loss(ops.mean(ops.square(ops.cast(x - x_hat, "float32"))))
        values *= self.choose(self.selector(values), training)
        return self.predictor(ops.sum(groups * values[:, :, None], axis=1))


class NetworksAlone(Plain):
    def call(self, x, training=False):
        logits = ops.reshape(self.generator(x), self.shape)
        chosen = ops.mean(self.selector(logits[:, :, 0]), axis=1, keepdims=True)
        return self.predictor(ops.mean(logits, axis=1) + chosen)
