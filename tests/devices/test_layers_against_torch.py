"""Layers and losses against PyTorch's, on its weights as the manual maps them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

import owl
from owl import neural as N

LENGTHS = [6, 2, 5]
MASK = np.arange(6) < np.array(LENGTHS)[:, None]


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


def compare(layers, module, run, mapped, dtype, rng, mask=None):
    """Compare values and gradients. `mapped` turns the module's weights into ours."""
    x = rng.normal(size=(3, 6, 4)).astype(dtype) * (True if mask is None else mask[..., None])
    layers = {"mask": [] if mask is None else N.Masking(), "0": layers}
    net = N.Sequential(layers, (6, 4), dtype=dtype)
    module.to(torch.tensor(x).dtype)
    for weight in module.parameters():
        weight.data = torch.tensor(rng.normal(0, 0.5, weight.shape).astype(dtype))
    theirs = {name: weight.detach().numpy() for name, weight in module.named_parameters()}
    tx = torch.tensor(x, requires_grad=True)
    expected = run(tx)
    adjoint = rng.normal(size=expected.shape).astype(dtype)
    if mask is not None and adjoint.ndim == 3:
        adjoint *= mask[..., None]
    expected.backward(torch.tensor(adjoint))

    def total(weights, x):
        y = net.apply({f"0.{name}": w for name, w in mapped(weights).items()}, x) * adjoint
        return y.sum(), y

    (weights, dx), y = owl.compile(owl.grad(total, (0, 1), has_aux=True))(theirs, x)
    options = {"atol": 500 * np.finfo(dtype).eps, "rtol": 0, "strict": True}
    assert_allclose(y, expected.detach().numpy() * adjoint, **options)
    assert_allclose(dx, tx.grad.numpy(), **options)
    for name, weight in module.named_parameters():
        assert_allclose(weights[name], weight.grad.numpy(), **options, err_msg=name)


@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "padded"])
@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers(kind, sequences, mask, dtype, rng):
    module = getattr(nn, kind)(4, 3, batch_first=True, bidirectional=True)

    def run(x):
        lengths = [6] * 3 if mask is None else LENGTHS
        y, last = module(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        last = torch.cat([*(last[0] if kind == "LSTM" else last)], -1)
        return rnn.pad_packed_sequence(y, True)[0] if sequences else last

    def mapped(w):
        ours = {}
        for way in ("", "_reverse"):
            inner = w[f"bias_hh_l0{way}"]
            if kind == "GRU":
                ours[f"recurrent_bias{way}"] = inner[6:]
                inner = inner * (np.arange(9) < 6)
            ours[f"kernel{way}"] = w[f"weight_ih_l0{way}"].T
            ours[f"recurrent_kernel{way}"] = w[f"weight_hh_l0{way}"].T
            ours[f"bias{way}"] = w[f"bias_ih_l0{way}"] + inner
        return ours

    layer = getattr(N, kind)(3, sequences=sequences, bidirectional=True)
    compare(layer, module, run, mapped, dtype, rng, mask)


def attention_weights(w, prefix=""):
    kernels = *np.split(w["in_proj_weight"], 3), w["out_proj.weight"]
    biases = *np.split(w["in_proj_bias"], 3), w["out_proj.bias"]
    ours = {}
    for name, kernel, bias in zip(
        ["query", "key", "value", "output"], kernels, biases, strict=True
    ):
        ours |= {f"{prefix}{name}_kernel": kernel.T, f"{prefix}{name}_bias": bias}
    return ours


@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "padded"])
@pytest.mark.parametrize("causal", [False, True])
def test_self_attention(causal, mask, dtype, rng):
    module = nn.MultiheadAttention(4, 2, batch_first=True)
    hidden = {
        "key_padding_mask": None if mask is None else torch.tensor(~mask),
        "attn_mask": torch.tensor(~np.tri(6, dtype=bool)) if causal else None,
    }
    layer, run = N.Attention(2, causal=causal), lambda x: module(x, x, x, **hidden)[0]
    compare(layer, module, run, attention_weights, dtype, rng, mask)


def test_cross_attention(dtype, rng):
    def parts(x):
        return x[:, :2], x[:, 1:], x[:, :-1] ** 2

    class Across(N.Layer):
        def forward(self, x, scope):
            return scope.apply("inner", N.Attention(2), parts(x))

    module = nn.MultiheadAttention(4, 2, batch_first=True)
    run, mapped = lambda x: module(*parts(x))[0], lambda w: attention_weights(w, "inner.")
    compare(Across(), module, run, mapped, dtype, rng)


def channels_first(module, before=0):
    return module, lambda x: module(F.pad(x.mT, (before, 0))).mT


def directly(module):
    return module, module


def with_positions(module):
    return module, lambda x: x + module(torch.arange(6))


OTHERS = [
    (
        N.GroupNorm(2),
        *channels_first(nn.GroupNorm(2, 4)),
        lambda w: {"scale": w["weight"], "bias": w["bias"]},
    ),
    (
        N.Conv1d(5, 3, stride=2, dilation=2, padding="causal"),
        *channels_first(nn.Conv1d(4, 5, 3, stride=2, dilation=2), before=4),
        lambda w: {"kernel": w["weight"].T, "bias": w["bias"]},
    ),
    (N.RMSNorm(), *directly(nn.RMSNorm(4, eps=1e-6)), lambda w: {"scale": w["weight"]}),
    (N.PositionEmbedding(9), *with_positions(nn.Embedding(9, 4)), lambda w: {"table": w["weight"]}),
    (N.GELU(exact=True), *directly(nn.GELU()), dict),
    (N.GELU(), *directly(nn.GELU("tanh")), dict),
    (N.ReLU(0.5), *directly(nn.Hardtanh(0, 0.5)), dict),
]


@pytest.mark.parametrize("case", OTHERS, ids=lambda case: repr(case[0]))
def test_other_layers(case, dtype, rng):
    case[1].zero_grad()
    compare(*case, dtype, rng)


def test_the_slope_of_relu6_at_its_kinks():
    net, x = N.Sequential([N.ReLU(6)], 3), torch.tensor([[0.0, 3, 6]], requires_grad=True)
    F.relu6(x).sum().backward()
    assert_allclose(owl.grad(lambda x: net.apply({}, x).sum())(x.detach().numpy()), x.grad.numpy())


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("ignore", [-100, 0, None])
def test_cross_entropy(ignore, smoothing, dtype, rng):
    logits = rng.normal(size=(3, 6, 4)).astype(dtype)
    if ignore is None:
        targets = rng.dirichlet(np.ones(4), (3, 6)).astype(dtype)
        theirs, options = torch.tensor(targets).mT, {}
    else:
        targets = np.where(MASK, rng.integers(0, 4, MASK.shape), ignore)
        theirs, options = torch.tensor(targets), {"ignore_index": ignore}
    x = torch.tensor(logits, requires_grad=True)
    expected = F.cross_entropy(x.mT, theirs, label_smoothing=smoothing, **options)
    expected.backward()
    value, gradient = owl.value_and_grad(N.cross_entropy)(
        logits, targets, ignore=ignore, smoothing=smoothing
    )
    tolerance = 20 * np.finfo(dtype).eps
    assert_allclose(value, expected.detach().numpy(), atol=tolerance, rtol=0, strict=True)
    assert_allclose(gradient, x.grad.numpy(), atol=tolerance, rtol=0, strict=True)
