"""A vector of floats for numba, which LLVM lowers to the machine's SIMD instructions.

Plain loops with conditional sums or maxima are not vectorised reliably, and ran up to forty
times slower. Arithmetic and comparisons work as operators; a scalar operand is broadcast.
"""

import hashlib
import inspect
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

# numba keys its cache by these features, so a cached kernel always has this width.
_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
WIDTH = 16 if "+avx512f" in _FEATURES.split(",") else 8
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES.split(",")
Function = TypeVar("Function", bound=Callable[..., Any])

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(ir.IntType(32), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)


def compiled(function: Function, **options: bool) -> Function:
    return cast(Function, numba.njit(error_model="numpy", nogil=True, **options)(function))


def inlined(function: Function) -> Function:
    return compiled(function, forceinline=True)


def _ingredients(function: Any) -> str:
    """Gives a function's source, with that of the helpers above it and the constants they name."""
    source = inspect.getsource(function)
    for name in sorted(set(re.findall(r"\w+", source)) - {function.__name__}):
        value = function.__globals__.get(name)
        if hasattr(value, "py_func"):
            source += _ingredients(value.py_func)
        elif isinstance(value, int | float | tuple | np.generic | np.ndarray):
            source += repr(value)
    return source


def threaded(function: Function) -> Function:
    """numba would notice an edit only in the kernel's own file, so its name holds a digest."""
    digest = hashlib.sha256(Path(__file__).read_bytes() + _ingredients(function).encode())
    function.__qualname__ += f"_{digest.hexdigest()[:12]}"
    return compiled(function, parallel=True, cache=True)


class _VectorType(numba.types.Type):  # type: ignore[misc]
    """The type of a vector, or of a mask, in numba's type inference."""


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """It tells numba how to lay out a vector type for LLVM."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _BITS if kind.name == "Mask" else _FLOATS)


register_model(_VectorType)(_VectorModel)
_VECTOR, _MASK = _VectorType("Vector"), _VectorType("Mask")


def _broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_FLOATS(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, _INTS(None))


def _operation(result: Any, emit: Callable[..., Any], arity: int) -> Any:
    """Makes an intrinsic whose scalar operands are broadcast before `emit` sees them."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vectors = []
        for kind, value in zip(signature.args, operands, strict=True):
            if not isinstance(kind, _VectorType):
                value = _broadcast(builder, context.cast(builder, value, kind, numba.float32))
            vectors.append(value)
        return emit(builder, *vectors)

    typers = [
        lambda _, a: (result(a), generate),
        lambda _, a, b: (result(a, b), generate),
        lambda _, a, b, c: (result(a, b, c), generate),
    ]
    return intrinsic(typers[arity - 1])


def _overload(function: Any, operation: Any) -> None:
    def implementation(a: Any, b: Any) -> Any:
        applies = isinstance(a, _VectorType) or isinstance(b, _VectorType)
        return (lambda a, b: operation(a, b)) if applies else None

    overload(function, strict=False, jit_options={"forceinline": True})(implementation)


def _arithmetic(name: str) -> Any:
    """It sets no fast-math flags, with which a new kernel and its cached copy would round apart."""
    return _operation(_VECTOR, lambda ir_, a, b: getattr(ir_, name)(a, b), 2)


def _comparison(symbol: str) -> Any:
    return _operation(_MASK, lambda ir_, a, b: ir_.fcmp_ordered(symbol, a, b), 2)


for _function, _name in [
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    _overload(_function, _arithmetic(_name))
for _function, _name in [(operator.gt, ">"), (operator.ge, ">="), (operator.lt, "<")]:
    _overload(_function, _comparison(_name))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.load(_address(context, builder, array, *operands), align=4)

    return _VECTOR(array, numba.intp), generate


def _store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, operands: Any) -> None:
        builder.store(operands[2], _address(context, builder, array, *operands[:2]), align=4)

    return numba.void(array, numba.intp, vector), generate


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for distance in (WIDTH >> step for step in range(1, WIDTH.bit_length())):
            partners = _INTS([lane ^ distance for lane in range(WIDTH)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _operation(numba.float32, emit, 1)


def _ones_where(builder: Any, mask: Any) -> Any:
    return builder.uitofp(mask, _FLOATS)


def _any(builder: Any, mask: Any) -> Any:
    bits = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


def _power_of_two(builder: Any, n: Any) -> Any:
    biased = builder.add(builder.fptosi(n, _INTS), _INTS([127] * WIDTH))
    return builder.bitcast(builder.shl(biased, _INTS([23] * WIDTH)), _FLOATS)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [vector.type for vector in vectors])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, vectors)


def _ceiling(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.ceil.v{WIDTH}f32", vector)


def _fused(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{WIDTH}f32", a, b, total)


def _fused_pairs(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Each lane of `a` and `b` holds two bfloat16 numbers. Both products are added in float32."""
    a, b = builder.bitcast(a, _INTS), builder.bitcast(b, _INTS)
    if HAS_BFLOAT16:  # llvmlite has no bfloat type, but LLVM accepts this older signature
        return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", total, a, b)
    for widen, operand in ((builder.and_, 0xFFFF0000), (builder.shl, 16)):
        x, y = (builder.bitcast(widen(bits, _INTS([operand] * WIDTH)), _FLOATS) for bits in (a, b))
        total = _fused(builder, x, y, total)
    return total


def _add_product(_: Any, scalar: Any, vector: Any, total: Any) -> Any:
    emit = {numba.float32: _fused, numba.int32: _fused_pairs}[scalar]

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        bits = builder.bitcast(operands[0], ir.FloatType())
        return emit(builder, _broadcast(builder, bits), *operands[1:])

    return _VECTOR(scalar, vector, total), generate


# Loads and stores are unchecked: the array is contiguous and has WIDTH elements from the index.
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
splat = _operation(_VECTOR, lambda _, vector: vector, 1)
where = _operation(_VECTOR, lambda builder, mask, a, b: builder.select(mask, a, b), 3)
ones_where = _operation(_VECTOR, _ones_where, 1)
larger = _operation(_VECTOR, _larger, 2)  # the second operand if either is NaN
ceiling = _operation(_VECTOR, _ceiling, 1)
fused = _operation(_VECTOR, _fused, 3)  # a · b + c, in one instruction where the CPU has it
# The same for a scalar a. An int32 stands for two bfloat16 numbers, and so does each lane of b.
add_product: Any = intrinsic(_add_product)
power_of_two = _operation(_VECTOR, _power_of_two, 1)
integer_bits = _operation(_VECTOR, lambda b, v: b.bitcast(b.fptosi(v, _INTS), _FLOATS), 1)
any_lane = _operation(numba.boolean, _any, 1)
lane_sum = _fold(lambda builder, a, b: builder.fadd(a, b))
lane_max = _fold(_larger)
