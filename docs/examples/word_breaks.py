"""
A sequence model
================

Train a network to put the spaces back into text, such as ``thefunctionreturnsanewlist``.

The sentences come from Python's language reference, which Python ships for ``help()``. They differ
in length, so they are padded, and a :doc:`mask </sequences>` keeps the padding out of the results.
"""

import re
import time
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np

from owl import optimise
from owl.neural import GELU, LSTM, Conv1d, Dense, Embedding, LayerNorm, Sequential

LONGEST, EPOCHS, BATCH, HELD_OUT = 48, 6, 32, 300

text = " ".join(" ".join(topics.values()).lower().split())
phrases = {phrase.strip() for phrase in re.split(r"[^a-z ]", text)}
phrases = sorted(p for p in phrases if 12 <= len(p.replace(" ", "")) <= LONGEST)
np.random.default_rng(0).shuffle(phrases)

# Letters are the tokens 1 to 26, and 0 is padding. A letter's label is 1 if a word ends with it.
tokens, labels = np.zeros((2, len(phrases), LONGEST), int)
for row, phrase in enumerate(phrases):
    letters = phrase.replace(" ", "")
    tokens[row, : len(letters)] = [ord(letter) - ord("a") + 1 for letter in letters]
    labels[row, np.cumsum([len(word) for word in phrase.split()]) - 1] = 1
print(f"{len(phrases):,} phrases, of which {np.mean(tokens == 0):.0%} is padding")

# %%
# A convolution looks at each letter's neighbours, and an LSTM reads the phrase in both directions.
# ``padding=0`` starts the mask. It reaches the loss too, so only real letters count.

net = Sequential(
    [
        Embedding(27, 24, padding=0),
        Conv1d(64, 5),
        GELU(),
        LayerNorm(),
        LSTM(48, sequences=True, bidirectional=True),
        Dense(2),
    ],
    input_shape=(None,),
    seed=0,
)
print(net.summary())

start = time.perf_counter()
steps = EPOCHS * (len(phrases) - HELD_OUT) // BATCH
history = net.fit(
    tokens[HELD_OUT:],
    labels[HELD_OUT:],
    loss="cross_entropy",
    optimiser=optimise.Adam(optimise.CosineDecay(0.01, steps)),
    epochs=EPOCHS,
    batch_size=BATCH,
    validation=(tokens[:HELD_OUT], labels[:HELD_OUT]),
)
accuracy = history["validation_accuracy"][-1]
print(f"{accuracy:.1%} of the held-out letters right, in {time.perf_counter() - start:.0f} s")

# %%
# The number of steps is None in ``input_shape``, so new text needs no padding.


def chances(letters):
    """Give the probability that a word ends at each letter."""
    (logits,) = net.predict([[ord(letter) - ord("a") + 1 for letter in letters]])
    return 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))


longest = sorted(phrases[:HELD_OUT], key=len, reverse=True)
_, panels = plt.subplots(4, figsize=(7, 4.5), layout="constrained")
for panel, phrase in zip(panels, longest, strict=False):
    letters = phrase.replace(" ", "")
    ends = chances(letters)
    print("".join(letter + " " * int(end > 0.5) for letter, end in zip(letters, ends, strict=True)))
    panel.bar(np.arange(len(letters)) + 0.5, ends, width=0.4)
    panel.set(xticks=range(len(letters)), xticklabels=letters, xlim=(-1, LONGEST), ylim=(0, 1))
    panel.tick_params(bottom=False)
panels[0].set_title("The probability of a space")
plt.show()
