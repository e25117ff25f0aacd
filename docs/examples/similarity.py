"""
Which words make two sentences alike
====================================

Import a pretrained sentence encoder from ONNX, and differentiate the similarity of two sentences
in the encoder's word embeddings. This script downloads the model, so it is not run when the manual
is built.

The model is ``all-MiniLM-L6-v2``, by the Sentence Transformers project, in Xenova's conversion to
ONNX. This needs the extra ``onnx``, and huggingface_hub.
"""

# sphinx_gallery_thumbnail_path = "_static/residual.svg"
import json
from itertools import zip_longest
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import owl

MODEL, TABLE = "Xenova/all-MiniLM-L6-v2", "embeddings.word_embeddings.weight"
SENTENCES = ["a man is playing the guitar on stage", "the musician performs at a concert"]

encoder = owl.onnx.import_graph(hf_hub_download(MODEL, "onnx/model.onnx"))
ids = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())["model"]["vocab"]
names = {number: word for word, number in ids.items()}

# %%
# These words are all in the vocabulary. For any text, use the ``tokenizers`` package.

rows = [[ids[word] for word in f"[CLS] {sentence} [SEP]".split()] for sentence in SENTENCES]
tokens = np.array([*zip_longest(*rows, fillvalue=ids["[PAD]"])]).T
is_word = np.int64(tokens != ids["[PAD]"])

# %%
# The encoder gives a vector for each token. A sentence's vector is their sum, and the similarity
# is the cosine between two of those. ``apply`` runs the model on weights of our choice.


def similarity(table):
    """Compare the two sentences, given a table of word embeddings."""
    weights = {**encoder.parameters, TABLE: table}
    (vectors,) = encoder.apply(weights, tokens, is_word, np.zeros_like(tokens))
    first, second = np.sum(vectors * is_word[..., None], axis=1)
    return first @ second / (np.linalg.norm(first) * np.linalg.norm(second))


table = encoder.parameters[TABLE]
value, gradient = owl.value_and_grad(similarity)(table)
print(f"The similarity is {value:.3f}")

# %%
# The gradient is zero but in the rows of the words that occur. The longer a row, the more the
# similarity depends on that word.

words = np.setdiff1d(tokens, [ids[x] for x in ("[CLS]", "[SEP]", "[PAD]")])
strengths = np.linalg.norm(gradient[words], axis=1)
for strength, word in sorted(zip(strengths, words, strict=True), reverse=True)[:5]:
    print(f"{strength:6.3f}  {names[word]}")

# %%
# A small step along the gradient brings the sentences closer, by about as much as it predicts.

step = 0.02
expected = value + step * np.sum(gradient**2)
print(f"After a step it is {similarity(table + step * gradient):.3f}, against {expected:.3f}")
