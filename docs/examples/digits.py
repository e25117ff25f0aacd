"""Train a small convolutional network on handwritten digits.

The 1,797 images of 8 by 8 pixels are Alpaydin and Kaynak's (1998), which scikit-learn ships.
"""

import math
import time

import numpy as np
from sklearn.datasets import load_digits

import owl
from owl import maths

EPOCHS, BATCH, HELD_OUT = 20, 32, 360
LAYERS = [(3, 3, 1, 32), (3, 3, 32, 64), (4 * 4 * 64, 10)]

rng = np.random.default_rng(0)
digits = load_digits()
images = (digits.images[..., None] / 16).astype(np.float32)
targets = maths.one_hot(digits.target, 10, dtype=np.float32)
test, train = np.split(rng.permutation(len(images)), [HELD_OUT])


def logits(weights, x):
    """Apply two convolutions, a pooling and a dense layer."""
    first, first_bias, second, second_bias, dense, dense_bias = weights
    x = maths.relu(maths.conv2d(x, first) + first_bias)
    x = maths.max_pool2d(maths.relu(maths.conv2d(x, second) + second_bias), 2, 2)
    return maths.dot(x.reshape(len(x), -1), dense) + dense_bias


def loss(weights, x, target):
    """Average the cross-entropy over a batch."""
    return -np.sum(target * maths.log_softmax(logits(weights, x))) / len(x)


weights = []
for shape in LAYERS:
    sigma = math.sqrt(2 / math.prod(shape[:-1]))
    weights.append(maths.gaussian(shape, sigma=sigma, seed=rng, dtype=np.float32))
    weights.append(np.zeros(shape[-1], np.float32))
velocities = [np.zeros_like(w) for w in weights]
loss_and_gradients = owl.compile(owl.value_and_grad(loss))

owl.show_config()
start = time.perf_counter()
for epoch in range(EPOCHS):
    rate = 0.05 * (1 - epoch / EPOCHS)
    for batch in np.array_split(rng.permutation(train), len(train) // BATCH):
        value, gradients = loss_and_gradients(weights, images[batch], targets[batch])
        for w, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            velocity *= 0.9
            velocity -= rate * gradient
            w += velocity
    if epoch % 5 == 4:
        print(f"  epoch {epoch + 1:2}: loss {value:.4f}")

accuracy = np.mean(logits(weights, images[test]).argmax(axis=1) == digits.target[test])
print(f"{accuracy:.1%} of {HELD_OUT} held-out images right, in {time.perf_counter() - start:.1f} s")
