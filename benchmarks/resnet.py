"""The latency of a pretrained ResNet-18 on one photograph, in owl, PyTorch and ONNX Runtime.

Also compares the logits with PyTorch's, and owl's planned memory with unshared buffers. It needs
what docs/examples/resnet.py does, and torch, onnx and onnxruntime.
"""

import argparse
import runpy
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from isolation import default_threads, isolated

EXAMPLE = Path(__file__).parent.parent / "docs/examples/resnet.py"
TOLERANCE = 1e-3


def prepare(model):
    """Return the weights' file and the input, and print the memory plan."""
    import owl

    example = runpy.run_path(EXAMPLE)
    model = model or example["MODEL"]
    net, x = example["pretrained"](model), example["standardised"](example["photograph"]())
    plan = owl.compile(partial(net.apply, net.parameters)).graph(x).plan()
    planned, unshared = plan.peak_bytes / 2**20, plan.unshared_bytes / 2**20
    print(f"owl's intermediates: {planned:.1f} MB planned, {unshared:.1f} MB unshared", flush=True)
    return Path(example["weights_file"](model)), x


def torch_resnet(weights):
    """Build the network again, in PyTorch's own layers and independently of the example."""
    from safetensors.torch import load_file
    from torch import nn

    class Block(nn.Module):
        def __init__(self, inputs, filters):
            super().__init__()
            stride = filters // inputs
            self.conv1 = nn.Conv2d(inputs, filters, 3, stride, 1, bias=False)
            self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
            self.bn1, self.bn2 = nn.BatchNorm2d(filters), nn.BatchNorm2d(filters)
            self.downsample = nn.Sequential()
            if stride > 1:
                self.downsample.append(nn.Conv2d(inputs, filters, 1, stride, bias=False))
                self.downsample.append(nn.BatchNorm2d(filters))

        def forward(self, x):
            y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
            return y.add_(self.downsample(x)).relu_()

    net = nn.Sequential()
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.relu, net.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for i, (inputs, filters) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        net.add_module(f"layer{i}", nn.Sequential(Block(inputs, filters), Block(filters, filters)))
    net.pool, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net.load_state_dict(load_file(weights))
    return net.eval().requires_grad_(False)


def export(weights, x, path):
    import torch

    with warnings.catch_warnings(action="ignore"):  # this exporter is old, but needs only onnx
        example = (torch.from_numpy(channels_first(x)),)
        inputs = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(torch_resnet(weights), example, path, dynamo=False, **inputs)


def channels_first(x):
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


def with_owl(weights, exported, x, threads, frozen=True):
    import owl

    owl.set_num_threads(threads)
    net = runpy.run_path(EXAMPLE)["pretrained"](weights.parent)
    return partial(net.predictor() if frozen else net.predict, x)


def with_torch(weights, exported, x, threads, tuned=False):
    """Tuned, it keeps the channels last and is frozen, which folds the batch normalisation."""
    import torch

    torch.set_num_threads(threads)
    net, x = torch_resnet(weights), torch.from_numpy(channels_first(x))
    if tuned:
        net, x = (item.to(memory_format=torch.channels_last) for item in (net, x))
        with warnings.catch_warnings(action="ignore"):
            net = torch.jit.freeze(torch.jit.trace(net, x))
    return torch.inference_mode()(lambda: net(x).numpy())


def with_onnxruntime(weights, exported, x, threads):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported, settings, ["CPUExecutionProvider"])
    feeds = {"x": channels_first(x)}
    return lambda: session.run(None, feeds)[0]


LIBRARIES = {
    "torch": with_torch,
    "torch-tuned": partial(with_torch, tuned=True),
    "onnxruntime": with_onnxruntime,
    "owl-predict": partial(with_owl, frozen=False),
    "owl-predictor": with_owl,
}


def measure(name, repeats, *args):
    """Return the logits, and the milliseconds of each call after a few to warm up."""
    call, times = LIBRARIES[name](*args), []
    for _ in range(5 + repeats):
        start = time.perf_counter()
        logits = call()
        times.append(1e3 * (time.perf_counter() - start))
    return logits, times[5:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a name on Hugging Face, or a local folder")
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    threads = options.threads or default_threads()
    (weights, x), _ = isolated(prepare, options.model)
    print(f"{threads} threads\n{'':14}median ms   best ms   peak MB   largest difference in logits")
    with tempfile.TemporaryDirectory() as folder:
        exported, expected = str(Path(folder, "resnet.onnx")), None
        isolated(export, weights, x, exported)
        for name in LIBRARIES:
            arguments = options.repeats, weights, exported, x, threads
            (logits, times), peak = isolated(measure, name, *arguments)
            expected = logits if expected is None else expected
            error = np.abs(logits - expected).max()
            print(f"{name:14}{np.median(times):9.1f}{min(times):10.1f}{peak:10.0f}   {error:.1e}")
            if not error <= TOLERANCE:
                raise SystemExit(f"the logits of {name} are not within {TOLERANCE} of PyTorch's")


if __name__ == "__main__":
    main()
