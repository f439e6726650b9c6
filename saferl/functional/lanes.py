"""Arithmetic on several copies of a problem at once, one in each lane of the processor's vector registers.

Inside a kernel, a `Vector` is a few numbers, each with a value for every lane. Operators work number by number, as in
NumPy, and a single number broadcasts. Comparisons give 1 or 0. No lane's result depends on another's. Numba has no
vector type, so this one is written in LLVM's IR.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from saferl.functional.jit import jit
from saferl.functional.products import HAS_AVX512

LANES = 8 if HAS_AVX512 else 4

# These exist only inside kernels, where Python's type checker cannot follow.
Vector: TypeAlias = Any
Table: TypeAlias = Any  # of records, some of whose fields are vectors

kernel = partial(jit, no_cpython_wrapper=True, error_model="numpy")
inlined = kernel(forceinline=True)

_NUMBER = ir.VectorType(ir.DoubleType(), LANES)
_CACHE_LINE = 64
_Typed = tuple[Signature, Callable] | None


def _primitive(typer: Callable[..., _Typed], prefer_literal: bool = False) -> Callable:
    """A function for kernels, from a `typer` that gives its signature and what emits its IR."""
    decorate: Callable = intrinsic(prefer_literal=prefer_literal)
    return decorate(typer)


class _VectorType(types.Type):
    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(f"Vector{size}")


class _RowType(types.Record):
    """A record with vectors in it, which NumPy has no type for."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


class _TableType(types.Type):
    """A bare pointer, which spares each access an array's checks and reference counts."""

    def __init__(self, record: types.Record) -> None:
        self.record = record
        super().__init__(f"Table({record})")


register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.ArrayType(_NUMBER, kind.size))
)
register_model(_RowType)(models.RecordModel)
register_model(_TableType)(lambda manager, kind: models.PrimitiveModel(manager, kind, cgutils.voidptr_t))


def record(vectors: Mapping[str, int], **scalars: str) -> np.dtype:
    """The type of a table's rows: vectors of the given sizes, and `scalars` that all lanes share."""
    packed = np.dtype([*((name, "f8", (size, LANES)) for name, size in vectors.items()), *scalars.items()], align=True)
    assert packed.fields is not None
    formats, offsets = zip(*packed.fields.values(), strict=True)
    size = packed.itemsize + -packed.itemsize % _CACHE_LINE
    return np.dtype({"names": list(packed.fields), "formats": formats, "offsets": offsets, "itemsize": size})


def make_table(kind: np.dtype, rows: Sequence[Mapping[str, object]]) -> np.ndarray:
    """An array of `record`s in which no vector straddles two cache lines. All lanes start with the given values."""
    memory = np.zeros((len(rows) + 1) * kind.itemsize, np.uint8)
    table = memory[-memory.ctypes.data % _CACHE_LINE :][: len(rows) * kind.itemsize].view(kind)
    for index, row in enumerate(rows):
        for name, value in row.items():
            table[name][index] = np.reshape(np.array(value), (-1, 1)) if kind[name].shape else value
    return table


def _table_type(array: types.Array) -> _TableType:
    def seen(kind: types.Type) -> types.Type:
        return _VectorType(kind.shape[0]) if isinstance(kind, types.NestedArray) else kind

    row = array.dtype
    assert isinstance(row, types.Record)
    fields: list = [(name, {"type": seen(kind), "offset": row.offset(name)}) for name, kind in row.members]
    return _TableType(_RowType(fields, row.size, aligned=False))


@_primitive
def as_tables(typing: object, arrays: types.NamedTuple) -> _Typed:
    """A named tuple of arrays from `make_table`, as one of tables."""
    result = types.BaseTuple.from_types(list(map(_table_type, arrays)), arrays.instance_class)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]) -> ir.Value:
        given = zip(arrays, cgutils.unpack_tuple(builder, values[0]), strict=True)
        starts = [context.make_array(kind)(context, builder, value).data for kind, value in given]
        return context.make_tuple(builder, result, [builder.bitcast(start, cgutils.voidptr_t) for start in starts])

    return result(arrays), emit


@_primitive
def _element(typing: object, whole: types.Type, index: types.Integer) -> _Typed:
    result = whole.record if isinstance(whole, _TableType) else _VectorType(1)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]) -> ir.Value:
        if isinstance(whole, _TableType):
            rows = builder.bitcast(values[0], context.get_value_type(result))
            return builder.gep(rows, [values[1]])
        memory = cgutils.alloca_once_value(builder, values[0])
        return cgutils.pack_array(builder, [builder.load(builder.gep(memory, [cgutils.intp_t(0), values[1]]))])

    return result(whole, types.intp), emit


def _index(whole: Any, index: Any) -> Callable | None:
    is_ours = isinstance(whole, _TableType | _VectorType) and isinstance(index, types.Integer)
    return (lambda whole, index: _element(whole, index)) if is_ours else None


overload(operator.getitem, jit_options={"forceinline": True}, strict=False)(_index)


def _size(kind: types.Type) -> int:
    return kind.size if isinstance(kind, _VectorType) else 1


def _numbers(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> list[ir.Value]:
    """Those of a vector; or a plain number, in every lane."""
    if isinstance(kind, _VectorType):
        return cgutils.unpack_tuple(builder, value, kind.size)
    first = builder.insert_element(_NUMBER(None), context.cast(builder, value, kind, types.float64), cgutils.intp_t(0))
    return [builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))]


def _typed(kinds: Sequence[types.Type], size: int, compute: Callable[..., list[ir.Value]]) -> _Typed:
    """An intrinsic whose result has `size` numbers, which `compute` makes from a builder and each argument's."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]) -> ir.Value:
        arguments = (_numbers(context, builder, *pair) for pair in zip(kinds, values, strict=True))
        return cgutils.pack_array(builder, compute(builder, *arguments))

    return _VectorType(size)(*kinds), emit


def _each(operation: Callable[..., ir.Value], *kinds: types.Type) -> _Typed:
    size = max(map(_size, kinds))

    def compute(builder: ir.IRBuilder, *arguments: list[ir.Value]) -> list[ir.Value]:
        broadcast = (numbers * size if len(numbers) == 1 else numbers for numbers in arguments)
        return [operation(builder, *numbers) for numbers in zip(*broadcast, strict=True)]

    return _typed(kinds, size, compute)


def _llvm(name: str, builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_NUMBER, [_NUMBER])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), [number])


def _compare(relation: str, builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(relation, left, right), _NUMBER(1.0), _NUMBER(0.0))


def _extreme(relation: str, builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(relation, left, right), left, right)


def _choose(builder: ir.IRBuilder, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_unordered("!=", condition, _NUMBER(0.0)), chosen, other)


def _define(operation: Callable[..., ir.Value], *operators: Callable) -> None:
    """Give vectors `operators`, which all mean this `operation` on two numbers."""
    apply = _primitive(lambda typing, left, right: _each(operation, left, right))

    def choose(left: Any, right: Any) -> Callable | None:
        is_ours = isinstance(left, _VectorType) or isinstance(right, _VectorType)
        return (lambda left, right: apply(left, right)) if is_ours else None

    for each in operators:
        overload(each, jit_options={"forceinline": True}, strict=False)(choose)


_ADD = partial(ir.IRBuilder.fadd, flags=["contract"])  # so that a product and a sum may be fused
_define(_ADD, operator.add, operator.iadd)
_define(partial(ir.IRBuilder.fsub, flags=["contract"]), operator.sub, operator.isub)
_define(partial(ir.IRBuilder.fmul, flags=["contract"]), operator.mul, operator.imul)
_define(ir.IRBuilder.fdiv, operator.truediv)
_define(partial(_compare, "<"), operator.lt)
_define(partial(_compare, ">"), operator.gt)

minimum = _primitive(lambda typing, left, right: _each(partial(_extreme, "<"), left, right))
maximum = _primitive(lambda typing, left, right: _each(partial(_extreme, ">"), left, right))
where = _primitive(lambda typing, condition, chosen, other: _each(_choose, condition, chosen, other))
sqrt = _primitive(lambda typing, vector: _each(partial(_llvm, "sqrt"), vector))
absolute = _primitive(lambda typing, vector: _each(partial(_llvm, "fabs"), vector))
rounded = _primitive(lambda typing, vector: _each(partial(_llvm, "rint"), vector))


@_primitive
def join(typing: object, *parts: types.Type) -> _Typed:
    """One vector from vectors and plain numbers."""
    given = types.StarArgTuple.from_types([types.unliteral(kind) for kind in parts])

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]) -> ir.Value:
        pairs = zip(given, cgutils.unpack_tuple(builder, values[0]), strict=True)
        return cgutils.pack_array(builder, [number for pair in pairs for number in _numbers(context, builder, *pair)])

    return _VectorType(sum(map(_size, given)))(given), emit


@partial(_primitive, prefer_literal=True)
def part(typing: object, vector: _VectorType, start: types.IntegerLiteral, stop: types.IntegerLiteral) -> _Typed:
    """vector[start:stop]"""
    chosen = slice(start.literal_value, stop.literal_value)
    return _typed((vector, start, stop), chosen.stop - chosen.start, lambda builder, numbers, *_: numbers[chosen])


@_primitive
def total(typing: object, vector: _VectorType) -> _Typed:
    """The sum of its numbers."""

    def compute(builder: ir.IRBuilder, numbers: list[ir.Value]) -> list[ir.Value]:
        result = numbers[0]
        for number in numbers[1:]:
            result = _ADD(builder, result, number)
        return [result]

    return _typed((vector,), 1, compute)


@_primitive
def any_lane(typing: object, number: _VectorType) -> _Typed:
    """Whether a vector of one number is other than 0 in any lane."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]) -> ir.Value:
        is_set = builder.fcmp_unordered("!=", builder.extract_value(values[0], 0), _NUMBER(0.0))
        return builder.icmp_unsigned("!=", builder.bitcast(is_set, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return (types.boolean(number), emit) if number.size == 1 else None
