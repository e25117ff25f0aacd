"""
Fine-tuning ResNet-18
=====================

Teach a network that knows ImageNet to read handwritten digits. First a new head learns on the
frozen network, and then the last two stages of that adapt too.

This script imports ``resnet.py``, :doc:`the example <resnet>` that downloads the weights, so it is
not run when the manual is built. The 1,797 images are Alpaydin and Kaynak's (1998), which
scikit-learn ships.
"""

# sphinx_gallery_thumbnail_path = "_static/residual.svg"
import argparse
import time

import numpy as np
from resnet import DEVIATION, MEAN, MODEL, pretrained
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

from owl import optimise
from owl.neural import Dense, Sequential

SIDE, BATCH, HELD_OUT = 64, 32, 360
# What is trained in each round, at which rate, and for how many epochs.
ROUNDS = [(("head",), 1e-2, 1), (("head", "base.layer3", "base.layer4"), 2e-3, 2)]


def digits():
    """Enlarge the images, give them three channels, and split them for training and testing."""
    data = load_digits()
    grey = zoom(np.float32(data.images / 16), (1, SIDE / 8, SIDE / 8), order=1)
    images = (grey[..., None] - MEAN) / DEVIATION
    test, train = np.split(np.random.default_rng(0).permutation(len(images)), [HELD_OUT])
    return (images[train], data.target[train]), (images[test], data.target[test])


def main():
    """Train in two rounds, and save the result."""
    parser = argparse.ArgumentParser(description="Fine-tune ResNet-18 on handwritten digits.")
    parser.add_argument("--model", default=MODEL, help="or a folder with model.safetensors")
    parser.add_argument("--output", default="digits.safetensors")
    options = parser.parse_args()

    train, test = digits()
    base = pretrained(options.model)[:"fc"]  # all that comes before ImageNet's classifier
    net = Sequential({"base": base, "head": Dense(10)}, seed=0)

    for parts, rate, epochs in ROUNDS:
        start = time.perf_counter()
        net.fit(
            *train,
            loss="cross_entropy",
            optimiser=optimise.Adam(optimise.CosineDecay(rate, epochs * len(train[0]) // BATCH)),
            epochs=epochs,
            batch_size=BATCH,
            trainable=lambda name, parts=parts: name.startswith(parts),
        )
        accuracy = net.evaluate(*test, loss="cross_entropy")["accuracy"]
        seconds = time.perf_counter() - start
        print(f"{accuracy:.1%} right, after training {', '.join(parts)} for {seconds:.0f} s")

    net.save(options.output)
    print(f"The network is in {options.output}, for owl.neural.load")


if __name__ == "__main__":
    main()
