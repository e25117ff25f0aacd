"""
A convolutional network
=======================

Train a small network on handwritten digits, and test it on images that it has not seen.

The 1,797 images of 8 by 8 pixels are Alpaydin and Kaynak's (1998), which scikit-learn ships.
"""

import time

import matplotlib.pyplot as plt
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

# %%
# `~owl.neural.Sequential.fit` compiles each step whole, from the batch to the updated weights.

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

guesses = net.predict(images[test]).argmax(axis=1)
accuracy = np.mean(guesses == labels[test])
print(f"{accuracy:.1%} of {HELD_OUT} held-out images right, in {time.perf_counter() - start:.1f} s")

# %%
# Here are some of the held-out images with the network's answers, its mistakes first.

mistakes_first = np.argsort(guesses == labels[test], kind="stable")
_, panels = plt.subplots(3, 7, figsize=(7, 3.8), layout="constrained")
for panel, i in zip(panels.flat, mistakes_first, strict=False):
    guess, label = guesses[i], labels[test[i]]
    panel.imshow(images[test[i], :, :, 0], cmap="Greys" if guess == label else "Reds")
    panel.set(title=guess if guess == label else f"{guess}, not {label}", xticks=[], yticks=[])
plt.show()
