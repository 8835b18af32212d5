"""Where the peers run, and with which kernels."""

import contextlib

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# The first that takes the shapes is used. cuDNN's is the only one that is written for Hopper.
_ATTENTION_BACKENDS = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def fastest_kernels() -> contextlib.AbstractContextManager[object]:
    if DEVICE == "cpu":
        return contextlib.nullcontext()
    torch.backends.cudnn.benchmark = True
    return sdpa_kernel(_ATTENTION_BACKENDS, set_priority=True)
