"""Vectors of doubles as Numba types, with the few operations that the kernel and the matrix helpers need.

A vector of `WIDTH` fills four of the processor's registers, which keeps its multiply-add units busy. One of `SHORT`
runs along a small matrix's line, or across the components. LLVM maps both to whatever instructions the machine has.
Writing the vectors out, and not leaving loops to the auto-vectoriser, keeps running sums in registers and gives a
vectorised `exp` and `log`. Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic  # Callers leave out the first argument.


def _has_avx512() -> bool:
    """Whether Numba compiles for registers of eight doubles, by its environment variables or else by the processor."""
    stated = getattr(numba.config, "CPU_FEATURES", None)
    if stated is not None:
        return "+avx512f" in stated
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on some platforms.
        return False
    return bool(getattr(numba.config, "ENABLE_AVX", True) and features.get("avx512f"))


LANES = 8 if _has_avx512() else 4
WIDTH, SHORT = 4 * LANES, 8

_DOUBLE, _INDEX, _BITS = ir.DoubleType(), ir.IntType(32), ir.IntType(64)


class _VectorType(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"bayesmix_vector{count}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(_DOUBLE, kind.count))


vector, short = _VectorType(WIDTH), _VectorType(SHORT)


def _arithmetic(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: a if a == b and isinstance(a, _VectorType) else None)
    lower_builtin(function, _VectorType, _VectorType)(
        lambda context, builder, _, args: getattr(builder, instruction)(*args)
    )


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def _constant(like: Any, value: float) -> Any:
    kind = like.type
    return ir.Constant(kind, [value] * kind.count if isinstance(kind, ir.VectorType) else value)


def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _BITS if value.type == _DOUBLE else ir.VectorType(_BITS, value.type.count))


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    name = "llvm.fmuladd.f64" if a.type == _DOUBLE else f"llvm.fmuladd.v{a.type.count}f64"
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(a.type, [a.type] * 3), name
    )
    return builder.call(function, [a, b, c])


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _fma(builder, value, x, _constant(x, coefficient))
    return value


def _element_address(context: Any, builder: Any, kind: Any, value: Any, row: Any, column: Any) -> Any:
    """The address of an element of a matrix of this Numba type, with no wrap-around and no check of bounds."""
    array = context.make_array(kind)(context, builder, value)
    if kind.layout == "C":  # LLVM then knows that neighbouring columns are neighbours in memory.
        width = builder.extract_value(array.shape, 1)
        return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    row_stride, column_stride = (builder.extract_value(array.strides, axis) for axis in (0, 1))
    offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
    return builder.inttoptr(builder.add(builder.ptrtoint(array.data, offset.type), offset), array.data.type)


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: int, down: int = 0) -> Any:
    """The address of ``array[row + down, column]`` for the arguments (array, row, column, ...)."""
    row = builder.add(args[1], _constant(args[1], down))
    pointer = _element_address(context, builder, signature.args[0], args[0], row, args[2])
    return builder.bitcast(pointer, ir.VectorType(_DOUBLE, lanes).as_pointer())


def _halve(builder: Any, value: Any, groups: int) -> Any:
    """Add neighbouring lanes until one lane is left for each of `groups` equal stretches."""
    while (count := value.type.count) > groups:
        even, odd = (_shuffle(builder, value, value, list(range(first, count, 2))) for first in (0, 1))
        value = builder.fadd(even, odd)
    return value


def _splat(kind: _VectorType) -> Callable[..., Any]:
    def splat(typing: Any, value: Any) -> Any:
        """The number in every lane."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            one = builder.insert_element(ir.Constant(context.get_value_type(kind), ir.Undefined), args[0], _INDEX(0))
            return _shuffle(builder, one, one, [0] * kind.count)

        return kind(types.float64), generate

    return intrinsic(splat)


def _load(kind: _VectorType) -> Callable[..., Any]:
    def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
        """The entries from ``array[row, column]`` on."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_address(context, builder, signature, args, kind.count), align=8)

        return kind(array, types.intp, types.intp), generate

    return intrinsic(load)


splat, splat_short, load, load_short = _splat(vector), _splat(short), _load(vector), _load(short)


def _masked(builder: Any, action: str, result: Any, before: list[Any], count: Any, after: list[Any]) -> Any:
    """LLVM's masked load or store of a short vector's first `count` lanes."""
    places = ir.Constant(ir.VectorType(_BITS, SHORT), list(range(SHORT)))
    count = builder.insert_element(places, count, _INDEX(0))
    inputs = [
        *before,
        _INDEX(8),
        builder.icmp_signed("<", places, _shuffle(builder, count, count, [0] * SHORT)),
        *after,
    ]
    name, kind = f"llvm.masked.{action}.v{SHORT}f64.p0", ir.FunctionType(result, [value.type for value in inputs])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), inputs)


@intrinsic
def load_rest(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """As `load_short`, with zeros in the lanes that are past the line's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        length = builder.extract_value(context.make_array(array)(context, builder, args[0]).shape, 1)
        address, zeros = _address(context, builder, signature, args, SHORT), context.get_constant_null(short)
        return _masked(builder, "load", zeros.type, [address], builder.sub(length, args[2]), [zeros])

    return short(array, types.intp, types.intp), generate


@intrinsic
def store_first(typing: Any, array: Any, row: Any, column: Any, value: Any, count: Any) -> Any:
    """Write at most `count` lanes of a short vector from ``array[row, column]`` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _masked(
            builder, "store", ir.VoidType(), [args[3], _address(context, builder, signature, args, SHORT)], args[4], []
        )
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, short, types.intp), generate


@intrinsic
def store_down(typing: Any, array: Any, row: Any, column: Any, step: Any, value: Any, count: Any) -> Any:
    """Write at most `count` lanes of a short vector to a column, in every `step`-th line from `row` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for lane in range(SHORT):
            with builder.if_then(builder.icmp_signed(">", args[5], _BITS(lane))):
                line = builder.add(args[1], builder.mul(args[3], _BITS(lane)))
                address = _element_address(context, builder, array, args[0], line, args[2])
                builder.store(builder.extract_element(args[4], _INDEX(lane)), address)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, types.intp, short, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Write a vector from ``array[row, column]`` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[3], _address(context, builder, signature, args, value.count), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, value), generate


@intrinsic
def load_stacked(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """``array[row : row + 4, column : column + LANES]``, one row in each quarter."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.load(_address(context, builder, signature, args, LANES, i), align=8) for i in range(4))
        half = list(range(2 * LANES))
        return _shuffle(builder, _shuffle(builder, a, b, half), _shuffle(builder, c, d, half), list(range(WIDTH)))

    return vector(array, types.intp, types.intp), generate


@intrinsic
def load_repeated(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """``array[row, column : column + LANES]`` in every quarter."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quarter = builder.load(_address(context, builder, signature, args, LANES), align=8)
        return _shuffle(builder, quarter, quarter, list(range(LANES)) * 4)

    return vector(array, types.intp, types.intp), generate


@intrinsic
def add_quarters(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Add the sums of the four quarters to ``array[row, column : column + 4]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, 4)
        builder.store(builder.fadd(builder.load(address, align=8), _halve(builder, args[3], 4)), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, vector), generate


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) > 0:
            low, high = (_shuffle(builder, value, value, list(range(first, first + half))) for first in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _INDEX(0))

    return types.float64(value), generate


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused where the processor can."""
    return a(a, a, a), lambda context, builder, signature, args: _fma(builder, *args)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger in each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return a(a, a), generate


@intrinsic
def is_below(typing: Any, a: Any, b: Any) -> Any:
    """One in each lane where ``a < b``, and otherwise zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), _constant(args[0], 1.0), _constant(args[0], 0.0))

    return a(a, a), generate


_ROUND = 1.5 * 2.0**52  # Adding this leaves the nearest integer in a double's low bits.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # log 2 in two parts (Cody and Waite 1980)


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """The exponential of a number or a vector, for x < 709, to a relative error of 1e-15. NaN stays NaN.

    Below -500 the result is exactly zero, so that later products never meet slow subnormal numbers.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]
        shifted = _fma(builder, x, _constant(x, 1 / math.log(2)), _constant(x, _ROUND + 1023))
        power = builder.fsub(shifted, _constant(x, _ROUND + 1023))
        rest = _fma(builder, power, _constant(x, -_LOG2_LOW), _fma(builder, power, _constant(x, -_LOG2_HIGH), x))
        series = _polynomial(builder, rest, [1 / math.factorial(i) for i in range(13)])
        bits = _bits(builder, shifted)
        value = builder.fmul(series, builder.bitcast(builder.shl(bits, _constant(bits, 52)), x.type))
        return builder.select(builder.fcmp_ordered("<", x, _constant(x, -500.0)), _constant(x, 0.0), value)

    kind = x if isinstance(x, _VectorType) else types.float64
    return kind(kind), generate


@intrinsic
def log(typing: Any, x: Any) -> Any:
    """The logarithm of a vector of finite, positive and normal numbers. NaN stays NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]
        bits = _bits(builder, builder.fmul(x, _constant(x, math.sqrt(2))))
        biased = builder.lshr(bits, _constant(bits, 52))
        inverse = builder.shl(builder.sub(_constant(bits, 2046), biased), _constant(bits, 52))
        mantissa = builder.fmul(x, builder.bitcast(inverse, x.type))  # between sqrt(1/2) and sqrt(2)
        as_double = builder.bitcast(builder.or_(biased, _constant(bits, 0x433 << 52)), x.type)
        power = builder.fsub(as_double, _constant(x, 2.0**52 + 1023))
        one = _constant(x, 1.0)
        ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * i + 1) for i in range(10)])
        return _fma(builder, power, _constant(x, math.log(2)), builder.fmul(ratio, series))

    return x(x), generate
