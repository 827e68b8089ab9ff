"""Eight numbers at once, inside kernels. Numba vectorises only plain loops, and never one that looks values up.

The vectors are LLVM's own, so they compile to whatever the processor has. Arithmetic, `min` and `max` work
between two vectors of one kind, or a vector and a number. Nothing checks an index.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_WORD = ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_WORD, LANES)


class _Vector(types.Type):
    def __init__(self, element: Any, layout: Any) -> None:
        self.element, self.layout = element, layout
        super().__init__(f"{element} x {LANES}")

    def __reduce__(self) -> str:
        return "_floats" if self.layout == _FLOATS else "_words"


_floats, _words = _Vector(types.float32, _FLOATS), _Vector(types.int32, _WORDS)


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.layout)


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: _Vector) -> Any:
    if isinstance(given, _Vector):
        return value
    first = builder.insert_element(kind.layout(None), context.cast(builder, value, given, kind.element), _WORD(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def _define(function: Any, on_floats: Any, on_words: Any) -> None:
    @type_callable(function)
    def typed(context: Any) -> Any:
        return lambda a, b: next((kind for kind in (a, b) if isinstance(kind, _Vector)), None)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = signature.return_type
        a, b = (_spread(context, builder, *pair, kind) for pair in zip(arguments, signature.args, strict=True))
        return (on_floats if kind == _floats else on_words)(builder, a, b)

    for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *pair)(emit)


_FUSED = {"flags": ("contract",)}
for _function in (operator.add, operator.iadd):
    _define(_function, lambda to, a, b: to.fadd(a, b, **_FUSED), lambda to, a, b: to.add(a, b))
_define(operator.sub, lambda to, a, b: to.fsub(a, b, **_FUSED), lambda to, a, b: to.sub(a, b))
_define(operator.mul, lambda to, a, b: to.fmul(a, b, **_FUSED), lambda to, a, b: to.mul(a, b))
_define(operator.truediv, lambda to, a, b: to.fdiv(a, b), None)
_define(operator.and_, None, lambda to, a, b: to.and_(a, b))
_define(operator.rshift, None, lambda to, a, b: to.lshr(a, b))
for _function, _order in ((min, "<"), (max, ">")):
    _define(
        _function,
        lambda to, a, b, order=_order: to.select(to.fcmp_ordered(order, a, b), a, b),
        lambda to, a, b, order=_order: to.select(to.icmp_signed(order, a, b), a, b),
    )


def _place(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int = LANES) -> Any:
    """A pointer to these elements of a contiguous array, counted as if it were flat."""
    data = context.make_array(kind)(context, builder, array).data
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(
        builder.gep(data, [index]), (ir.VectorType(element, lanes) if lanes else element).as_pointer()
    )


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(context, builder, arguments[0], types.float32, _floats)

    return _floats(types.float32), emit


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Eight elements from this one on: float32 as floats, and uint8 as whole numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_place(context, builder, array, *arguments), align=1)
        return builder.zext(loaded, _WORDS) if array.dtype == types.uint8 else loaded

    return {types.float32: _floats, types.uint8: _words}[array.dtype](array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[2]
        value = builder.trunc(value, ir.VectorType(ir.IntType(8), LANES)) if array.dtype == types.uint8 else value
        builder.store(value, _place(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def look_up(typing: Any, pairs: Any, indices: Any, first: Any) -> Any:
    """Both halves of eight uint64 `pairs`, at the uint32 `indices` from `first` on.

    Plain loads do as well as a gather instruction, which many processors slow.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = ir.VectorType(ir.IntType(64), LANES)(None)
        chosen = _place(context, builder, indices, arguments[1], arguments[2], 0)
        for lane in map(_WORD, range(LANES)):
            index = builder.zext(builder.load(builder.gep(chosen, [lane])), ir.IntType(64))
            pair = builder.load(_place(context, builder, pairs, arguments[0], index, 0))
            found = builder.insert_element(found, pair, lane)
        words = builder.bitcast(found, ir.VectorType(_WORD, 2 * LANES))
        halves = [builder.shuffle_vector(words, words, _WORDS([*range(half, 2 * LANES, 2)])) for half in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_words, 2)(pairs, indices, types.intp), emit


@intrinsic
def whole(typing: Any, vector: Any) -> Any:
    """Rounded towards zero."""
    return _words(_floats), lambda context, builder, signature, arguments: builder.fptosi(arguments[0], _WORDS)


@intrinsic
def real(typing: Any, vector: Any) -> Any:
    return _floats(_words), lambda context, builder, signature, arguments: builder.sitofp(arguments[0], _FLOATS)


@intrinsic
def root(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(builder.module.declare_intrinsic(f"llvm.sqrt.v{LANES}f32", fnty=kind), arguments)

    return _floats(_floats), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of this element, which is about to be written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, _WORD, _WORD, _WORD])
        address = builder.bitcast(_place(context, builder, array, *arguments), pointer)
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", fnty=kind), [address, *map(_WORD, (1, 3, 1))])

    return types.void(array, types.intp), emit
