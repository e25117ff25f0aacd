"""
A pretrained ResNet-18
======================

Classify a photograph with weights from PyTorch, and draw which pixels decided it. This script
downloads the weights, so it is not run when the manual is built.

The weights are timm's ``resnet18.a1_in1k``, by Wightman, Touvron and Jégou (2021). This needs
huggingface_hub, matplotlib, pillow and safetensors.
"""

# sphinx_gallery_thumbnail_path = "_static/residual.svg"
import argparse
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import owl
from owl.neural import (
    BatchNorm,
    Conv2d,
    Dense,
    GlobalAvgPool,
    MaxPool2d,
    ReLU,
    Residual,
    Sequential,
)

MODEL, SIDE, CROP = "timm/resnet18.a1_in1k", 224, 0.95
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

# What PyTorch calls the parts of a weight's name. It has none for a residual block's body.
THEIR_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "variance": "running_var",
    "shortcut": "downsample",
}


def convolution(filters, size, stride=1):
    """Pad as PyTorch does, equally on both sides. The weights are to be loaded, so start at 0."""
    return Conv2d(filters, size, stride=stride, padding=size // 2, bias=False, initialiser=0)


def block(filters, stride=1):
    """Make two convolutions with a shortcut round them."""
    body = {
        "conv1": convolution(filters, 3, stride),
        "bn1": BatchNorm(),
        "relu": ReLU(),
        "conv2": convolution(filters, 3),
        "bn2": BatchNorm(),
    }
    shortcut = [convolution(filters, 1, stride), BatchNorm()] if stride > 1 else None
    return {"block": Residual(body, shortcut=shortcut), "relu": ReLU()}


def resnet18():
    """Make the network of He, Zhang, Ren and Sun (2015), for pictures of any size."""
    layers = {
        "conv1": convolution(64, 7, stride=2),
        "bn1": BatchNorm(),
        "relu": ReLU(),
        "maxpool": MaxPool2d(3, stride=2, padding=1),
        "layer1": [block(64), block(64)],
        "layer2": [block(128, stride=2), block(128)],
        "layer3": [block(256, stride=2), block(256)],
        "layer4": [block(512, stride=2), block(512)],
        "pool": GlobalAvgPool(),
        "fc": Dense(1000, initialiser=0),
    }
    return Sequential(layers, input_shape=(None, None, 3))


def weights_file(model):
    """Find the weights in a local folder, or else fetch them from Hugging Face."""
    if Path(model).is_dir():
        return Path(model, "model.safetensors")
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, "model.safetensors")


def class_names(model):
    """Name ImageNet's classes. timm's files don't, so borrow another model's list if online."""
    if Path(model).is_dir():
        return [f"ImageNet class {label}" for label in range(1000)]
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    return [config["id2label"][str(label)].partition(",")[0] for label in range(1000)]


def pretrained(model=MODEL):
    """Make the network, and give it PyTorch's weights."""
    theirs, net = load_file(weights_file(model)), resnet18()

    def translated(name):
        parts = [part for part in name.split(".") if part not in ("block", "body")]
        array = theirs[".".join(THEIR_NAMES.get(part, part) for part in parts)]
        # Their kernels are [out, in, *spatial], and ours [*spatial, in, out].
        return array.transpose(*range(2, array.ndim), 1, 0) if array.ndim > 1 else array

    net.parameters = {name: translated(name) for name in net.parameters}
    net.state = {name: translated(name) for name in net.state}
    return net


def photograph(path=None):
    """Read the middle of a picture, at the network's size and with values from 0 to 1."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image, ImageOps

    with Image.open(path or get_sample_data("grace_hopper.jpg", asfileobj=False)) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    return np.float32(ImageOps.fit(image, (SIDE, SIDE), bleed=(1 - CROP) / 2)) / 255


def standardised(pixels):
    """Make a batch of one picture, scaled as the training pictures were."""
    return ((pixels - MEAN) / DEVIATION)[None]


def saliency(net, pixels, label):
    """Find how strongly a class's logit depends on each pixel."""
    slopes = owl.grad(lambda x: net.apply(net.parameters, standardised(x))[0, label])(pixels)
    return np.abs(slopes).max(axis=-1)


def draw(pixels, strengths, title, path):
    """Save the picture beside its saliency."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.3), layout="constrained")
    left, right = figure.subplots(ncols=2)
    left.imshow(pixels)
    right.imshow(strengths, cmap="inferno", vmax=np.quantile(strengths, 0.995))
    for panel, caption in ((left, title), (right, "gradient saliency")):
        panel.set(title=caption, xticks=[], yticks=[])
    figure.savefig(path)


def main():
    """Classify the picture that the command line names."""
    parser = argparse.ArgumentParser(description="Classify a photograph with ResNet-18.")
    parser.add_argument("photograph", nargs="?", help="Matplotlib's portrait by default")
    parser.add_argument("--model", default=MODEL, help="or a folder with model.safetensors")
    parser.add_argument("--output", default="saliency.png")
    options = parser.parse_args()

    net, names = pretrained(options.model), class_names(options.model)
    pixels = photograph(options.photograph)
    probabilities = owl.maths.softmax(net.predict(standardised(pixels))[0])
    ranking = np.argsort(-probabilities)
    for label in ranking[:5]:
        print(f"{probabilities[label]:6.1%}  {names[label]}")
    draw(pixels, saliency(net, pixels, ranking[0]), names[ranking[0]], options.output)
    print(f"The saliency is in {options.output}")


if __name__ == "__main__":
    main()
