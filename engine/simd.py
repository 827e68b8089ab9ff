"""Vectors of eight numbers, for use inside kernels.

Numba vectorises only plain loops, and never one that looks values up. These vectors are LLVM's own, so they
compile to whatever instructions the processor has.

There are two kinds: float32 and int32. `+`, `-`, `*`, `min` and `max` work between two vectors of one kind, or a
vector and a number. Floats also have `/`, and integers `&` and `>>`, which shifts in zeros.

An array must be contiguous, and is indexed as if it were flat. Nothing checks an index.

Each function is a numba intrinsic. Numba calls it with its arguments' types, and it returns a signature and the
function that emits the LLVM instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
"""How many numbers a vector holds."""

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT_VECTOR = ir.VectorType(_INT32, LANES)
_BYTE_VECTOR = ir.VectorType(ir.IntType(8), LANES)
_MAY_FUSE = ("contract",)  # Lets a multiplication and an addition become one instruction.

_Instruction = Callable[[Any, Any, Any], Any]
"""Takes an LLVM builder and two vectors, and emits their result."""


class _VectorType(types.Type):
    """Numba's type for a vector. element: numba's type of one lane. layout: LLVM's type of the whole."""

    def __init__(self, element: Any, layout: Any) -> None:
        self.element = element
        self.layout = layout
        super().__init__(f"{element} x {LANES}")

    def __reduce__(self) -> str:
        """Numba's cache pickles the type, as the name of one of the two instances."""
        return "_floats" if self.layout == _FLOAT_VECTOR else "_words"


_floats = _VectorType(types.float32, _FLOAT_VECTOR)
_words = _VectorType(types.int32, _INT_VECTOR)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.layout)


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: _VectorType) -> Any:
    """A vector as it is, or a number in every lane."""
    if isinstance(value_type, _VectorType):
        return value
    element = context.cast(builder, value, value_type, vector_type.element)
    in_first_lane = builder.insert_element(vector_type.layout(None), element, _INT32(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, _INT_VECTOR(None))


def _element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    layout = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(_element_pointer(context, builder, array_type, array, index), layout.as_pointer())


def _overload(function: Any, floats: _Instruction | None = None, integers: _Instruction | None = None) -> None:
    """Teach numba an operator or a function of two arguments, of which at least one is a vector."""

    def result_type(a: Any, b: Any) -> _VectorType | None:
        return next((operand for operand in (a, b) if isinstance(operand, _VectorType)), None)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = signature.return_type
        instruction = floats if vector_type == _floats else integers
        assert instruction is not None, f"A vector of {vector_type.element} has no {function.__name__}."
        a = _as_vector(context, builder, arguments[0], signature.args[0], vector_type)
        b = _as_vector(context, builder, arguments[1], signature.args[1], vector_type)
        return instruction(builder, a, b)

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, _VectorType, _VectorType)(emit)
    lower_builtin(function, _VectorType, types.Number)(emit)
    lower_builtin(function, types.Number, _VectorType)(emit)


def _fusable(instruction: Callable[..., Any]) -> _Instruction:
    return lambda builder, a, b: instruction(builder, a, b, flags=_MAY_FUSE)


def _choosing(compare: Callable[..., Any], order: str) -> _Instruction:
    return lambda builder, a, b: builder.select(compare(builder, order, a, b), a, b)


_Builder = ir.IRBuilder
_overload(operator.add, floats=_fusable(_Builder.fadd), integers=_Builder.add)
_overload(operator.iadd, floats=_fusable(_Builder.fadd), integers=_Builder.add)
_overload(operator.sub, floats=_fusable(_Builder.fsub), integers=_Builder.sub)
_overload(operator.mul, floats=_fusable(_Builder.fmul), integers=_Builder.mul)
_overload(operator.truediv, floats=_Builder.fdiv)
_overload(operator.and_, integers=_Builder.and_)
_overload(operator.rshift, integers=_Builder.lshr)
_overload(min, floats=_choosing(_Builder.fcmp_ordered, "<"), integers=_choosing(_Builder.icmp_signed, "<"))
_overload(max, floats=_choosing(_Builder.fcmp_ordered, ">"), integers=_choosing(_Builder.icmp_signed, ">"))


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    """A vector of floats with this number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vector(context, builder, arguments[0], types.float32, _floats)

    return _floats(types.float32), emit


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The eight elements from `index` on: a float32 array's as floats, and a uint8 array's as integers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_vector_pointer(context, builder, array, *arguments), align=1)
        return builder.zext(loaded, _INT_VECTOR) if array.dtype == types.uint8 else loaded

    vector_type = {types.float32: _floats, types.uint8: _words}[array.dtype]
    return vector_type(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector to the eight elements from `index` on. A uint8 array takes each integer's lowest byte."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        destination, start, value = arguments
        if array.dtype == types.uint8:
            value = builder.trunc(value, _BYTE_VECTOR)
        builder.store(value, _vector_pointer(context, builder, array, destination, start), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def look_up(typing: Any, pairs: Any, indices: Any, first: Any) -> Any:
    """Gather eight of the uint64 `pairs`, at the uint32 `indices` from `first` on. Returns their low and high halves.

    Plain loads do as well as a gather instruction, which many processors run slowly.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair_array, index_array, start = arguments
        first_index = _element_pointer(context, builder, indices, index_array, start)
        gathered = ir.VectorType(_INT64, LANES)(None)
        for lane in range(LANES):
            index = builder.zext(builder.load(builder.gep(first_index, [_INT32(lane)])), _INT64)
            pair = builder.load(_element_pointer(context, builder, pairs, pair_array, index))
            gathered = builder.insert_element(gathered, pair, _INT32(lane))
        halves = builder.bitcast(gathered, ir.VectorType(_INT32, 2 * LANES))
        low = builder.shuffle_vector(halves, halves, _INT_VECTOR(list(range(0, 2 * LANES, 2))))
        high = builder.shuffle_vector(halves, halves, _INT_VECTOR(list(range(1, 2 * LANES, 2))))
        return context.make_tuple(builder, signature.return_type, [low, high])

    return types.UniTuple(_words, 2)(pairs, indices, types.intp), emit


@intrinsic
def whole(typing: Any, vector: Any) -> Any:
    """Floats as integers, rounded towards zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fptosi(arguments[0], _INT_VECTOR)

    return _words(_floats), emit


@intrinsic
def real(typing: Any, vector: Any) -> Any:
    """Integers as floats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], _FLOAT_VECTOR)

    return _floats(_words), emit


@intrinsic
def root(typing: Any, vector: Any) -> Any:
    """The square root of each float."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR])
        return builder.call(builder.module.declare_intrinsic(f"llvm.sqrt.v{LANES}f32", fnty=function_type), arguments)

    return _floats(_floats), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of an element that is about to be written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte_pointer = ir.IntType(8).as_pointer()
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", fnty=function_type)
        address = builder.bitcast(_element_pointer(context, builder, array, *arguments), byte_pointer)
        for_writing = _INT32(1)
        keep_in_every_cache = _INT32(3)
        is_data = _INT32(1)
        builder.call(function, [address, for_writing, keep_in_every_cache, is_data])

    return types.void(array, types.intp), emit
