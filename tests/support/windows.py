"""Convolution and pooling by their definitions, in plain NumPy."""

import numpy as np
from hypothesis import strategies as st


def pads_for(extent, size, stride, rate, padding):
    if padding == "valid":
        return [(0, 0)] * len(extent)
    if padding != "same":
        return list(padding)
    totals = [
        max((-(-n // s) - 1) * s + (k - 1) * r + 1 - n, 0)
        for n, k, s, r in zip(extent, size, stride, rate, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def windows_of(x, size, stride, rate, padding, fill):
    """Return [batch, *outputs, channels, taps]."""
    rank = len(size)
    pads = pads_for(x.shape[1:-1], size, stride, rate, padding)
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    span = [(k - 1) * r + 1 for k, r in zip(size, rate, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(padded, span, range(1, rank + 1))
    steps = [slice(None, None, step) for step in (1, *stride, 1, *rate)]
    picked = views[tuple(steps)]
    return picked.reshape(*picked.shape[: rank + 2], np.prod(size))


def _patches(x, kernel, stride, rate, padding, groups):
    """Return the patches as [pixels, groups, channels, taps], and the cells that they read."""
    cells = np.arange(x.size).reshape(x.shape)
    cells = windows_of(cells, kernel.shape[:-2], stride, rate, padding, x.size)
    grouped = cells.reshape(-1, groups, kernel.shape[-2], cells.shape[-1])
    return np.append(x.astype(float), 0)[grouped], grouped, cells.shape[:-2]


def conv(x, kernel, stride, rate, padding, groups):
    patches, _, outputs = _patches(x, kernel, stride, rate, padding, groups)
    weights = kernel.reshape(patches.shape[-1], kernel.shape[-2], groups, -1)
    return np.einsum("pgct,tcgf->pgf", patches, weights, optimize=True).reshape(*outputs, -1)


def conv_adjoints(x, kernel, stride, rate, padding, groups, dy):
    patches, cells, _ = _patches(x, kernel, stride, rate, padding, groups)
    weights = kernel.reshape(patches.shape[-1], kernel.shape[-2], groups, -1)
    dy = dy.reshape(len(patches), groups, -1).astype(float)
    shares = np.einsum("pgf,tcgf->pgct", dy, weights, optimize=True)
    dx = np.bincount(cells.ravel(), shares.ravel(), x.size + 1)[:-1]
    dk = np.einsum("pgct,pgf->tcgf", patches, dy, optimize=True)
    return dx.reshape(x.shape), dk.reshape(kernel.shape)


def transposed_conv(x, kernel, stride, padding, groups):
    extent, size = np.array(x.shape[1:-1]), np.array(kernel.shape[:-2])
    full = np.zeros((len(x), *(extent * stride + size), kernel.shape[-1]))
    for tap in np.ndindex(*size):
        cells = [slice(t, t + n * s, s) for t, n, s in zip(tap, extent, stride, strict=True)]
        pairs = zip(np.split(x, groups, -1), np.split(kernel[tap], groups, -1), strict=True)
        full[:, *cells] += np.concatenate([part @ matrix for part, matrix in pairs], -1)
    overlap = np.maximum(size - stride, 0)
    if padding == "same":
        starts, lengths = overlap // 2, extent * stride
    elif padding == "valid":
        starts, lengths = 0 * overlap, extent * stride + overlap
    else:
        starts, lengths = np.array(padding)[:, 0], (extent - 1) * stride + size - np.sum(padding, 1)
    return full[:, *map(slice, starts, starts + lengths)]


def pool(kind, x, size, stride, padding, dy=None):
    """Return the pooled image or, given dy, the adjoint of x."""
    cells = np.arange(x.size).reshape(x.shape)
    cells = windows_of(cells, size, stride, (1,) * len(size), padding, x.size)
    inside = cells < x.size
    values = np.append(x.astype(float), -np.inf if kind == "max" else 0)[cells]
    if dy is None:
        return values.max(-1) if kind == "max" else values.sum(-1) / inside.sum(-1)
    if kind == "max":
        best = inside & ((values == values.max(-1, keepdims=True)) | np.isnan(values))
        shares = np.where(best & (best.cumsum(-1) == 1), dy[..., None], 0)
    else:
        shares = inside * (dy / inside.sum(-1))[..., None]
    return np.bincount(cells.ravel(), shares.ravel(), x.size + 1)[:-1].reshape(x.shape)


@st.composite
def geometries(draw, dilated=True, longest=9):
    """Draw (extent, size, stride, rate, padding), where every window meets the image."""
    rank = draw(st.integers(1, 3))

    def sizes(largest):
        return tuple(draw(st.integers(1, largest)) for _ in range(rank))

    size, stride, rate = sizes(4), sizes(4), sizes(3 if dilated else 1)
    extent = sizes(longest * (4 - rank))
    spans = [(k - 1) * r + 1 for k, r in zip(size, rate, strict=True)]
    pairs = [(draw(st.integers(0, span - 1)), draw(st.integers(0, span - 1))) for span in spans]
    padding = draw(st.sampled_from(["same", "valid", pairs]))
    if padding != "same":
        extent = tuple(map(max, extent, spans))
    return extent, size, stride, rate, padding
