"""Train a small convolutional network on handwritten digits.

The 1,797 images of 8 by 8 pixels are Alpaydin and Kaynak's (1998), which scikit-learn ships.
"""

import time

import numpy as np
from sklearn.datasets import load_digits

import owl
from owl import optimise
from owl.neural import Conv2d, Dense, Flatten, MaxPool2d, ReLU, Sequential

EPOCHS, BATCH, HELD_OUT = 12, 32, 360

digits = load_digits()
images, labels = digits.images[..., None] / 16, digits.target
test, train = np.split(np.random.default_rng(0).permutation(len(images)), [HELD_OUT])

net = Sequential(
    [Conv2d(32, 3), ReLU(), Conv2d(64, 3), ReLU(), MaxPool2d(2), Flatten(), Dense(10)],
    input_shape=(8, 8, 1),
    seed=0,
)
owl.show_config()
print(net.summary())

start = time.perf_counter()
history = net.fit(
    images[train],
    labels[train],
    loss="cross_entropy",
    optimiser=optimise.Adam(optimise.CosineDecay(0.01, steps=EPOCHS * len(train) // BATCH)),
    epochs=EPOCHS,
    batch_size=BATCH,
)
print(f"The loss fell from {history['loss'][0]:.4f} to {history['loss'][-1]:.4f}")

accuracy = np.mean(net.predict(images[test]).argmax(axis=1) == labels[test])
print(f"{accuracy:.1%} of {HELD_OUT} held-out images right, in {time.perf_counter() - start:.1f} s")
