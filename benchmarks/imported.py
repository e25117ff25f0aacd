"""Pretrained ONNX models, compiled by owl and run by ONNX Runtime. This downloads them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import resnet
from isolation import default_threads, isolated
from workloads import Call, Case, Group, normal

EXPORTED = Path(__file__).parents[1] / "build" / "resnet18.onnx"


def minilm_file() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def resnet_file() -> str:
    """ResNet-18 as PyTorch exports it, with any batch size."""
    from huggingface_hub import hf_hub_download

    if not EXPORTED.exists():
        EXPORTED.parent.mkdir(exist_ok=True)
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        isolated(resnet.export, weights, normal((1, 224, 224, 3)), str(EXPORTED))
    return str(EXPORTED)


def tiny_model() -> bytes:
    from onnx.parser import parse_model

    text = '<ir_version: 9, opset_import: ["": 20]> f (float[n] x) => (float[n] y) { y = Relu(x) }'
    return parse_model(text).SerializeToString()


def inference(model: Callable[[], str | bytes], flops: float, **inputs: np.ndarray) -> Case:
    def prepare(library: str) -> Call:
        if library == "owl":
            import owl

            return partial(owl.compile(owl.onnx.import_graph(model())), **inputs)
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = default_threads()
        return partial(onnxruntime.InferenceSession(model(), settings).run, None, inputs)

    return Case(prepare, flops)


def minilm(batch: int, length: int) -> Case:
    """Sentences of random tokens, of which the later ones are padded by up to a half."""
    tokens = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    is_word = np.arange(length) < np.linspace(length, length / 2, batch)[:, None]
    return inference(
        minilm_file,
        6 * batch * length * (24 * 384**2 + 4 * length * 384),
        input_ids=tokens * is_word,
        attention_mask=is_word.astype(np.int64),
        token_type_ids=np.zeros_like(tokens),
    )


def resnet18(batch: int) -> Case:
    return inference(resnet_file, 3.63e9 * batch, x=normal((batch, 3, 224, 224)))


IMPORTED = Group(
    ("onnxruntime",),
    {
        "MiniLM 8x128": minilm(8, 128),
        "MiniLM 1x16": minilm(1, 16),
        "ResNet-18 1x224x224": resnet18(1),
        "ResNet-18 8x224x224": resnet18(8),
    },
    inference(tiny_model, 0, x=normal((4,))),
    mean=1.1,
    worst=1.0,
    tolerance=1e-4,
    approximates=True,
)
