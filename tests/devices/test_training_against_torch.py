"""Fine-tuning against a loop in PyTorch."""

from functools import partial

import numpy as np
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F

from owl import neural as N
from owl import optimise


def test_a_partly_frozen_network_with_two_outputs_on_two_sizes(rng):
    base = N.Sequential([N.Conv1d(4, 3), N.BatchNorm(), N.Tanh()], (5, 2), seed=0, dtype=float)
    base.state = {"1.mean": rng.normal(size=4), "1.variance": rng.uniform(1, 2, 4)}
    heads = N.Branches({"steps": N.Dense(3), "whole": [N.GlobalAvgPool(), N.Dense(2)]})
    net = N.Sequential([base, N.BatchNorm(), heads], (None, 2), seed=0, dtype=float)
    labels = {"whole": np.array([0, 1, 1, 1, 0, 1])}
    batches = [
        (rng.normal(size=(6, n, 2)), labels | {"steps": rng.integers(-1, 3, (6, n))})
        for n in (4, 7)
    ]

    def is_trainable(name):
        return not name.startswith("0.1.")

    w = {
        name: torch.tensor(array, requires_grad=name in net.parameters and is_trainable(name))
        for name, array in (net.parameters | net.state).items()
    }

    def normalised(x, layer, training):
        names = ("mean", "variance", "scale", "bias")
        return F.batch_norm(x, *(w[f"{layer}.{name}"] for name in names), training)

    moving = [array for array in w.values() if array.requires_grad]
    optimiser = torch.optim.AdamW(moving, 0.05, weight_decay=0.1)
    for x, y in 2 * batches:
        h = F.conv1d(torch.tensor(x).mT, w["0.0.kernel"].permute(2, 1, 0), w["0.0.bias"], padding=1)
        h = normalised(normalised(h, "0.1", False).tanh(), "1", True).mT
        steps = h @ w["2.steps.kernel"] + w["2.steps.bias"]
        whole = h.mean(1) @ w["2.whole.1.kernel"] + w["2.whole.1.bias"]
        loss = F.cross_entropy(steps.mT, torch.tensor(y["steps"]), ignore_index=-1)
        by_class = torch.tensor([3.0, 1.0]).double()
        loss += 0.5 * F.cross_entropy(whole, torch.tensor(y["whole"]), by_class)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(moving, 0.2)
        optimiser.step()

    net.fit(
        batches,
        loss={"steps": partial(N.cross_entropy, ignore=-1), "whole": "cross_entropy"},
        loss_weights={"whole": 0.5},
        class_weight={"whole": {0: 3}},
        trainable=is_trainable,
        optimiser=optimise.AdamW(0.05, weight_decay=0.1, clip_norm=0.2),
        epochs=2,
    )
    for name, array in (net.parameters | net.state).items():
        assert_allclose(array, w[name].detach(), atol=1e-6, err_msg=name)
