"""How a standard operator is spelled in another opset, so that it means the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Array, Node, Value
from layoutopt.rules.schemas import defaults_of, schema_of

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_SUCCESSORS = {"Upsample": "Resize", "Scatter": "ScatterElements"}
_RENAMED = {"value": "constant_value", "k": "K"}
"""Attributes that became an input of another name."""
_WORDS = {
    ("Pad", "wrap"): range(19, 1000),
    ("Resize", "half_pixel_symmetric"): range(19, 1000),
    ("Resize", "tf_half_pixel_for_nn"): range(11, 13),
    **{(name, word): range(18, 1000) for name in ("ScatterND", "ScatterElements") for word in ("max", "min")},
}
"""Values of attributes, with the opsets that know them."""
_FIRST_WITH_NEGATIVE_AXES = 11


class InexpressibleError(Exception):
    """Says why, in plain words."""


@dataclass
class Spelling:
    op_type: str
    inputs: list[Value | Array | None]
    attributes: dict[str, Any]


def respelled(node: Node, opset: int, wanted: int) -> Spelling | None:
    """None if the operator is the same in both. A Softmax that comes up to opset 13 must still be flattened."""
    own, new = schema_of(node.op_type, opset), schema_of(node.op_type, wanted)
    if node.domain or own is None or (new and new.since_version == own.since_version):
        return None
    if new and new.deprecated and node.op_type in _SUCCESSORS:
        new = schema_of(_SUCCESSORS[node.op_type], wanted)
    if new is None or new.deprecated:
        raise InexpressibleError(f"opset {wanted} has no {node.op_type}")
    if node.is_a("Constant") and any(node.outputs) and node.result.weight:
        return Spelling("Constant", [], {})  # its weight is written as a tensor, which every opset takes
    settings, inputs = dict(node.attributes.values), list[Value | Array | None](node.inputs)
    old_defaults, new_defaults = defaults_of(own), defaults_of(new)
    settings = {name: given for name, given in old_defaults.items() if given != new_defaults.get(name)} | settings
    if len(own.inputs) != len(new.inputs):  # else they are at most named anew
        settings |= {
            formal.name: value for formal, value in zip(own.inputs[1:], node.inputs[1:], strict=False) if value
        }
        del inputs[1:]
    spelling = Spelling(new.name, inputs, settings)
    if lacking := _keep_the_meaning(node, spelling, opset, wanted):
        raise InexpressibleError(f"{node.op_type} {lacking} in opset {wanted}")
    if lacking := _place_settings(node, spelling, own, new) or _lacking_type(node, spelling, new):
        raise InexpressibleError(f"{node.op_type} has no {lacking} in opset {wanted}")
    return spelling


def _keep_the_meaning(node: Node, spelling: Spelling, opset: int, wanted: int) -> str | None:
    """Edits the settings where the schemas do not show what changed. Says so where no edit serves."""
    settings, first, is_up = spelling.attributes, node.input(0), wanted > opset
    shape = (first and first.shape) or ()

    def crosses(version: int) -> bool:
        return min(opset, wanted) < version <= max(opset, wanted)

    for word in (word for word in settings.values() if isinstance(word, str)):
        if wanted not in _WORDS.get((node.op_type, word), [wanted]):
            return f"has no mode `{word}`"
    match node.op_type:
        case name if name in SOFTMAXES and crosses(13):
            if not is_up and settings["axis"] not in (-1, len(shape) - 1):
                return "takes only the last axis"
        case "Upsample" | "Resize" if crosses(11):
            return _resize_as_of_old(node, settings, wanted) if is_up else "rounds otherwise"
        case "Resize" if crosses(13):  # before it, an empty tensor stands for one that is absent
            absent = None if is_up else np.empty(0, np.float32)
            spelling.inputs = [absent if v is None or v.shape == (0,) else v for v in node.inputs]
            spelling.inputs = spelling.inputs[: 4 if node.input(3) else 3]
        case "RoiAlign" if crosses(16) and is_up:
            settings["coordinate_transformation_mode"] = "output_half_pixel"
        case "RoiAlign" if crosses(16) and settings.pop("coordinate_transformation_mode") == "half_pixel":
            return "has no mode `half_pixel`"
        case "GridSample" if crosses(20):
            if settings["mode"] != "nearest":
                settings["mode"] = "bi" * (not is_up) + settings["mode"].removeprefix("bi")
            return None if is_up or len(shape) == 4 else "takes only images"
        case "DFT" if crosses(20):
            settings.setdefault("axis", -2)
        case "Split" if crosses(18) and is_up and len(node.inputs) < 2 and "split" not in settings:
            settings["num_outputs"] = len(node.outputs)
        case "GroupNormalization" if crosses(21):
            return _gains_per_channel(node, spelling) if is_up else "has no gain per channel"
        case "QuantizeLinear" | "DequantizeLinear" if crosses(13) and not is_up:
            return None if node.operand(1).shape in ((), (1,)) else "has one scale for all"
        case "BatchNormalization" | "Dropout" if any(node.outputs[1:]) and crosses(
            14 if "Norm" in node.op_type else 10
        ):
            return "has other results"
        case "Max" | "Min" | "Sum" | "Mean" if crosses(8) and not is_up:
            return "does not broadcast" if any(v and v.shape != shape for v in node.inputs) else None
        case "Mod" if crosses(28) and first and first.dtype in FLOATS and not settings.get("fmod"):
            return "takes floats only with `fmod`"
        case "Gemm" if crosses(29) and not is_up and len(shape) != 2:
            return "takes only matrices"
        case "HammingWindow" if crosses(29):
            return "has other factors"
        case "Scan" if crosses(9):
            return "treats the batch otherwise"
    return _count_axes_from_the_front(node, settings) if crosses(_FIRST_WITH_NEGATIVE_AXES) and not is_up else None


def _resize_as_of_old(node: Node, settings: dict[str, Any], wanted: int) -> str | None:
    """Before opset 11, the nearest pixel is the one before where an axis grows, and the one after where it shrinks."""
    settings["coordinate_transformation_mode"] = "asymmetric"
    settings |= {"roi": np.empty(0, np.float32)} if wanted < 13 else {}
    if settings.get("mode", "nearest") == "nearest":
        scales = _numbers(settings["scales"])
        settings["nearest_mode"] = "ceil" if scales and min(scales) < 1 else "floor"
        if (scales is None and node.is_a("Resize")) or (scales and min(scales) < 1 < max(scales)):
            return "rounds otherwise"
    return None


def _gains_per_channel(node: Node, spelling: Spelling) -> str | None:
    channels = (node.operand().shape or (0, 0))[1]
    affine = node.operand(1), node.operand(2)
    if not (isinstance(channels, int) and channels and all(value.is_constant for value in affine)):
        return "has no gain per group"
    spelling.inputs[1:] = [value.array().repeat(channels // value.array().size) for value in affine]
    return None


def _count_axes_from_the_front(node: Node, settings: dict[str, Any]) -> str | None:
    for name in {"axis", "axes"} & settings.keys():
        axes = _numbers(settings[name])
        if axes is not None and np.min(axes, initial=0) < 0:
            shape = (node.result if node.is_a("Unsqueeze", "OneHot") else node.operand()).shape
            if shape is None:
                return "has no negative axes"
            settings[name] = np.mod(axes, len(shape)).tolist()
    return None


def _numbers(setting: Any) -> Any:
    """None for an input that is no constant."""
    if not isinstance(setting, Value):
        return setting
    return setting.array().tolist() if setting.is_constant else None


def _place_settings(node: Node, spelling: Spelling, own: onnx.defs.OpSchema, new: onnx.defs.OpSchema) -> str | None:
    """Makes each an input or an attribute. Names what the new schema has no place for."""
    settings, spelling.attributes = spelling.attributes, {}
    slots, inputs = [formal.name for formal in new.inputs], dict(enumerate(spelling.inputs))
    places = {name: name for name in (*slots, *new.attributes)}
    places = {a: b for pair in _RENAMED.items() for a, b in (pair, pair[::-1]) if b in places} | places
    for name, given in settings.items():
        if (place := places.get(name)) is None:
            numbers = _numbers(given)
            is_idle = numbers == defaults_of(own).get(name, False) or (name == "dilations" and set(given) == {1})
            if not is_idle:
                return f"`{name}`"
        elif place in slots:
            if name in node.attributes.values or name not in ("min", "max"):  # a Clip's default bounds are none
                inputs[slots.index(place)] = _as_input(given, new.inputs[slots.index(place)], node)
        elif (numbers := _numbers(given)) is None:
            return f"`{name}` that is computed"
        elif not isinstance(given, Value):
            spelling.attributes[place] = given
        elif numbers != [] or place != "axes":
            spelling.attributes[place] = _as_attribute(numbers, new.attributes[place])
    spelling.inputs = [inputs.get(slot) for slot in range(max(inputs, default=-1) + 1)]
    if any(node.outputs[new.max_output :]):
        return "further results"
    return f"default for `{slots[len(inputs)]}`" if len(inputs) < new.min_input else None


def _as_input(given: Any, formal: onnx.defs.OpSchema.FormalParameter, node: Node) -> Value | Array:
    if isinstance(given, Value | np.ndarray):
        return given
    if formal.type_str != "T":
        numbers = np.array([given] if formal.name == "K" else given)
        return numbers.astype(np.float32 if numbers.size and numbers.dtype == float else np.int64)
    if not node.operand().dtype:
        raise InexpressibleError(f"the type of {node.title} is unknown")
    with np.errstate(over="ignore"):
        return np.array(given, helper.tensor_dtype_to_np_dtype(node.operand().dtype))


def _as_attribute(numbers: Any, formal: onnx.defs.OpSchema.Attribute) -> Any:
    kinds = onnx.defs.OpSchema.AttrType
    if formal.type in (kinds.INTS, kinds.FLOATS):
        return numbers
    return (float if formal.type == kinds.FLOAT else int)(np.ravel(numbers)[0])


def _lacking_type(node: Node, spelling: Spelling, new: onnx.defs.OpSchema) -> str | None:
    allowed, bound = {each.type_param_str: each.allowed_type_strs for each in new.type_constraints}, dict[str, int]()
    for formals, values in ((new.inputs, spelling.inputs), (new.outputs, node.outputs)):
        for slot, value in enumerate(values):
            if isinstance(value, Value) and value.dtype and not value.container:
                formal, name = formals[min(slot, len(formals) - 1)], TensorProto.DataType.Name(value.dtype).lower()
                is_mixed = formal.is_homogeneous and bound.setdefault(formal.type_str, value.dtype) != value.dtype
                if is_mixed or f"tensor({name})" not in allowed.get(formal.type_str, [formal.type_str]):
                    return f"`{formal.name}` of {name}"
    return None
