"""Models as PyTorch's exporter writes them, against PyTorch's values and gradients."""

import io
import warnings

import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F

import owl

pytest.importorskip("onnx")


class Composed(nn.Module):
    def __init__(self, f, *parts):
        super().__init__()
        self.f, self.parts = f, nn.ModuleList(parts)

    def forward(self, x):
        return self.f(x, *self.parts)


def u_net(x, first, norm, middle, up, groups, last):
    fine = F.relu(norm(first(x)))
    coarse = F.gelu(middle(F.max_pool2d(fine, 2)))
    smooth = F.interpolate(coarse, size=fine.shape[2:], mode="bilinear")
    blocky = F.interpolate(coarse, scale_factor=2)
    return last(torch.cat([fine, F.silu(groups(up(coarse))), smooth, blocky], 1))


def scripted(x):
    ys, h = [], torch.zeros_like(x[:, 0])
    for i in range(x.size(1)):
        h = torch.tanh(h + x[:, i]) if h.sum() < 0 else h - x[:, i]
        ys.append(h)
    return torch.stack(ys, 1)


def first_of(x, layer):
    return layer(x)[0]


SEQUENCES = [(2, 5, 8), (3, 7, 8)]
MODELS = {
    "lstm": (lambda: Composed(first_of, nn.LSTM(8, 6, 2, bidirectional=True)), SEQUENCES),
    "gru": (lambda: Composed(first_of, nn.GRU(8, 6, batch_first=True)), SEQUENCES),
    "transformer": (
        lambda: nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)),
        [(2, 5, 8), (3, 5, 8)],
    ),
    "u-net": (
        lambda: Composed(
            u_net,
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(4),
            nn.Conv2d(4, 6, 3, padding=2, dilation=2, groups=2),
            nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2),
            nn.GroupNorm(2, 4),
            nn.Conv2d(20, 2, 1),
        ),
        [(1, 3, 8, 8), (2, 3, 12, 16)],
    ),
    "script": (lambda: torch.jit.script(scripted), SEQUENCES),
}


@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("name", MODELS)
def test_exported_models(name, opset):
    torch.manual_seed(0)
    make, shapes = MODELS[name]
    free = {i: f"n{i}" for i, (a, b) in enumerate(zip(*shapes, strict=True)) if a != b}
    with warnings.catch_warnings(action="ignore"):
        model, file = make(), io.BytesIO()
        model = model.eval() if isinstance(model, nn.Module) else model
        options = {"opset_version": opset, "input_names": ["x"], "dynamic_axes": {"x": free}}
        torch.onnx.export(model, (torch.randn(shapes[0]),), file, dynamo=False, **options)
    run = owl.onnx.import_graph(file.getvalue())
    gradient = owl.compile(owl.grad(lambda x: (run(x)[0] ** 3).sum()))
    for shape in shapes:
        x = torch.randn(shape, requires_grad=True)
        y = model(x)
        (y**3).sum().backward()
        assert_allclose(run(x.detach().numpy())[0], y.detach(), atol=1e-5)
        assert_allclose(gradient(x.detach().numpy()), x.grad, 1e-3, 1e-4)
