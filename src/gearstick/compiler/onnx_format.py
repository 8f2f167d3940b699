"""The part of onnx.proto that a model needs. Importing the `onnx` package would take half as long as PyTorch does."""

from typing import Any

import numpy as np

from gearstick.core.protobuf import build_messages

proto = build_messages(
    {
        "Model": "1 ir_version int64, 2 producer_name string, 7 graph Graph, 8 opset_import Opset[]",
        "Opset": "1 domain string, 2 version int64",
        "Graph": "1 node Node[], 2 name string, 5 initializer Tensor[], 11 input ValueInfo[], 12 output ValueInfo[]",
        "Node": "1 input string[], 2 output string[], 3 name string, 4 op_type string, 5 attribute Attribute[]",
        "Attribute": "1 name string, 2 f float, 3 i int64, 4 s bytes, 8 ints int64[], 20 type int32",
        "Tensor": "1 dims int64[], 2 data_type int32, 8 name string, 9 raw_data bytes",
        "ValueInfo": "1 name string, 2 type Type",
        "Type": "1 tensor_type TensorType",
        "TensorType": "1 elem_type int32, 2 shape Shape",
        "Shape": "1 dim Dimension[]",
        "Dimension": "1 dim_value int64, 2 dim_param string",
    },
    syntax="proto2",
)

_NAMES = "float32 uint8 int8 uint16 int16 int32 int64 str bool float16 float64 uint32 uint64"
ELEMENT_TYPES = {np.dtype(name): code for code, name in enumerate(_NAMES.split(), start=1)}
_FLOAT, _INT, _STRING, _INTS = 1, 2, 3, 7  # the types of attribute


def attribute(name: str, value: float | str | tuple[int, ...]) -> Any:
    if isinstance(value, float):
        return proto.Attribute(name=name, type=_FLOAT, f=value)
    if isinstance(value, str):
        return proto.Attribute(name=name, type=_STRING, s=value.encode())
    if isinstance(value, tuple):
        return proto.Attribute(name=name, type=_INTS, ints=value)
    return proto.Attribute(name=name, type=_INT, i=value)
