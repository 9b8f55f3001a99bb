"""Trains a two-layer network with dpnp, and prints its first and last loss."""

import dpnp
import numpy

STEPS = 20
RATE = 0.05


def forward(x: dpnp.ndarray, w1: dpnp.ndarray, w2: dpnp.ndarray) -> tuple[dpnp.ndarray, dpnp.ndarray]:
    hidden = dpnp.tanh(x @ w1)
    return hidden, hidden @ w2


def train_step(x: dpnp.ndarray, y: dpnp.ndarray, w1: dpnp.ndarray, w2: dpnp.ndarray) -> float:
    hidden, output = forward(x, w1, w2)
    error = (output - y) / len(x)
    hidden_error = (error @ w2.T) * (1 - hidden * hidden)
    w2 -= RATE * (hidden.T @ error)
    w1 -= RATE * (x.T @ hidden_error)
    return float(dpnp.sum(error * error)) * len(x)


def main() -> None:
    random = numpy.random.default_rng(0)
    shapes = [(256, 32), (256, 4), (32, 64), (64, 4)]
    x, y, w1, w2 = (dpnp.asarray(random.normal(0, 0.3, shape), dtype="float32") for shape in shapes)
    losses = [train_step(x, y, w1, w2) for _ in range(STEPS)]
    print(f"{losses[0]:.3f} {losses[-1]:.3f}")


if __name__ == "__main__":
    main()
