"""Train one convolutional network on Fashion-MNIST with owl and with PyTorch.

Prints the time of each epoch, the accuracy on the test images, and the peak memory of the whole
process. The data is Xiao, Rasul and Vollgraf's (2017), from Debian's dataset-fashion-mnist.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from isolation import default_threads, isolated

BATCH, RATE = 64, 1e-3
NAMES = ["train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"]


def unpack(source, folder, samples):
    """Store the arrays just as both libraries will use them."""
    from owl import neural

    for name in NAMES:
        array = neural.read_idx(Path(source, f"{name}-ubyte.gz"))[:samples]
        array = array[..., None] / np.float32(255) if array.ndim == 3 else array.astype(np.int64)
        np.save(Path(folder, name), array)


def arrays(folder):
    return [np.load(Path(folder, f"{name}.npy")) for name in NAMES]


def with_owl(folder, epochs, threads):
    import owl
    from owl import optimise
    from owl.neural import Conv2d, Dense, Flatten, MaxPool2d, ReLU, Sequential

    owl.set_num_threads(threads)
    x, labels, test_x, test_labels = arrays(folder)
    blocks = [[Conv2d(filters, 3), ReLU(), MaxPool2d(2)] for filters in (32, 64)]
    net = Sequential([*blocks, Flatten(), Dense(128), ReLU(), Dense(10)], (28, 28, 1), seed=0)
    times = [time.perf_counter()]
    net.fit(
        x,
        labels,
        loss="cross_entropy",
        optimiser=optimise.Adam(RATE),
        epochs=epochs,
        batch_size=BATCH,
        callbacks=[lambda *_: times.append(time.perf_counter())],
        progress=False,
    )
    return times, np.mean(net.predict(test_x, batch_size=BATCH).argmax(axis=1) == test_labels)


def with_torch(folder, epochs, threads, tuned=False):
    """Tuned, it keeps the channels last and uses the fused Adam."""
    import torch
    from torch import nn

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    x, labels, test_x, test_labels = map(torch.from_numpy, arrays(folder))
    x, test_x = x.view(-1, 1, 28, 28), test_x.view(-1, 1, 28, 28)
    blocks = [
        nn.Sequential(nn.Conv2d(*channels, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        for channels in ((1, 32), (32, 64))
    ]
    net = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10))
    if tuned:
        net = net.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(net.parameters(), RATE, fused=tuned or None)
    times = [time.perf_counter()]
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), labels[rows]).backward()
            optimiser.step()
        times.append(time.perf_counter())
    with torch.no_grad():
        guesses = torch.cat([net(batch).argmax(1) for batch in test_x.split(BATCH)])
    return times, (guesses == test_labels).double().mean().item()


def with_tuned_torch(folder, epochs, threads):
    return with_torch(folder, epochs, threads, tuned=True)


LIBRARIES = {"owl": with_owl, "torch": with_torch, "torch-tuned": with_tuned_torch}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--samples", type=int, help="use only so many images")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    options = parser.parse_args()
    threads = options.threads or default_threads()
    print(f"batches of {BATCH}, {threads} threads; the first epoch includes compiling")
    quickest = {}
    with tempfile.TemporaryDirectory() as folder:
        isolated(unpack, options.data, folder, options.samples)
        for name in options.libraries:
            (times, accuracy), peak = isolated(LIBRARIES[name], folder, options.epochs, threads)
            seconds = [end - start for start, end in itertools.pairwise(times)]
            quickest[name] = min(seconds)
            ratio = f" ({min(seconds) / quickest['owl']:.2f}x owl's)" if "owl" in quickest else ""
            epochs = ", ".join(f"{s:.1f}" for s in seconds)
            print(f"{name:12} epochs {epochs} s{ratio}, accuracy {accuracy:.4f}, {peak:.0f} MB")


if __name__ == "__main__":
    main()
