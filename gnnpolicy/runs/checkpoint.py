"""Nested dicts of tensors and JSON values, as one safetensors file with a checksum."""

import hashlib
import json
from typing import Any

import safetensors.torch
from torch import Tensor

_TENSOR = "__tensor__"
_LENGTH_BYTES = 8
"""A safetensors file begins with the length of its JSON header, in this many bytes."""


def encode(state: dict[str, Any]) -> bytes:
    """Return `state` as a file's content. Tensors are named by their keys, with slashes."""
    tensors: dict[str, Tensor] = {}

    def set_aside(value: object, name: str) -> object:
        """Return a value in which references stand for the tensors, which are collected."""
        if isinstance(value, Tensor):
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {_TENSOR: name}
        if isinstance(value, dict):
            return {
                key: set_aside(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()
            }
        return value

    text = json.dumps(set_aside(state, ""))
    metadata = {"state": text, "sha256": _digest(text, tensors)}
    return safetensors.torch.save(tensors, metadata)


def decode(content: bytes) -> dict[str, Any]:
    """Return what `encode` was given. Raises ValueError if the content has changed since."""
    try:
        tensors = safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from error
    header_length = int.from_bytes(content[:_LENGTH_BYTES], "little")
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + header_length])
    metadata = header["__metadata__"]
    if _digest(metadata["state"], tensors) != metadata["sha256"]:
        raise ValueError("its checksum does not match")
    return json.loads(
        metadata["state"],
        object_hook=lambda item: tensors[item[_TENSOR]].clone() if _TENSOR in item else item,
    )


def _digest(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
