"""The few messages of ONNX's file format that a model needs.

They are encoded here because importing the `onnx` package takes half as long again as importing PyTorch.
The numbers are those of the fields in onnx.proto.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

_NAMES = "float32 uint8 int8 uint16 int16 int32 int64 str bool float16 float64 uint32 uint64"
ELEMENT_TYPES = {np.dtype(name): code for code, name in enumerate(_NAMES.split(), start=1)}
_FLOAT, _INT, _STRING, _INTS = 1, 2, 3, 7  # the kinds of attribute


def model(opset: int, nodes: list[bytes], constants: list[bytes], inputs: list[bytes], outputs: list[bytes]) -> bytes:
    graph = _message({1: nodes, 2: "gearstick", 5: constants, 11: inputs, 12: outputs})
    ir_version = 4 if opset <= 9 else 8
    return _message({1: ir_version, 2: "gearstick", 7: graph, 8: _message({1: "", 2: opset})})


def node(op: str, inputs: list[str], outputs: list[str], attributes: Mapping[str, Any]) -> bytes:
    return _message({1: inputs, 2: outputs, 3: outputs[0], 4: op, 5: [_attribute(*x) for x in attributes.items()]})


def tensor(name: str, array: np.ndarray) -> bytes:
    little_endian = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return _message({1: list(array.shape), 2: ELEMENT_TYPES[array.dtype], 8: name, 9: little_endian.tobytes()})


def declaration(name: str, dtype: np.dtype, shape: Sequence[int | str]) -> bytes:
    """An input or output. An axis of any size has a name."""
    axes = [_message({2 if isinstance(size, str) else 1: size}) for size in shape]
    return _message({1: name, 2: _message({1: _message({1: ELEMENT_TYPES[dtype], 2: _message({1: axes})})})})


def _attribute(name: str, value: Any) -> bytes:
    if isinstance(value, float):
        return _message({1: name, 2: value, 20: _FLOAT})
    if isinstance(value, str):
        return _message({1: name, 4: value, 20: _STRING})
    if isinstance(value, Iterable):
        return _message({1: name, 8: list(value), 20: _INTS})
    return _message({1: name, 3: value, 20: _INT})


def _message(fields: dict[int, Any]) -> bytes:
    """Protocol Buffers' wire format. A list is a repeated field."""
    parts: list[bytes] = []
    for number, content in fields.items():
        for item in content if isinstance(content, list) else [content]:
            if isinstance(item, str | bytes):
                data = item.encode() if isinstance(item, str) else item
                parts += _varint(number << 3 | 2), _varint(len(data)), data
            elif isinstance(item, float):
                parts += _varint(number << 3 | 5), struct.pack("<f", item)
            else:
                parts += _varint(number << 3), _varint(int(item) % 2**64)
    return b"".join(parts)


@cache
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
