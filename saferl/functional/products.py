"""Products of small matrices, for use inside compiled kernels.

BLAS is built for large ones: it copies both factors first, and may start threads. Here a tile of the result stays in
vector registers. Each of its numbers is summed in one order, so a row's result never depends on the rows beside it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from saferl.functional.jit import jit

LANES = 16  # the width of a result must be a multiple of this
_WIDE = 4 * LANES if "+avx512f" in codegen.get_host_cpu_features() else LANES  # the registers hold four such rows


def _tile_code(typing: Any, result: Any, left: Any, right: Any, row: Any, column: Any, height: Any, width: Any) -> Any:
    """`add_product` for `height` × `width` numbers from (`row`, `column`). Numba has no vector type, so this is IR."""
    vector = ir.VectorType(ir.FloatType(), width.literal_value)
    every_lane = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = [context.make_array(signature.args[at])(context, builder, values[at]) for at in range(3)]

        def address(at: int, down: Any, across: Any, kind: Any = vector) -> Any:
            pointer = cgutils.get_item_pointer(context, builder, signature.args[at], arrays[at], [down, across])
            return builder.bitcast(pointer, kind.as_pointer())

        rows = [builder.add(values[3], cgutils.intp_t(offset)) for offset in range(height.literal_value)]
        targets = [address(0, each, values[4]) for each in rows]
        sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
        with cgutils.for_range(builder, builder.extract_value(arrays[2].shape, 0)) as loop:
            line = builder.load(address(2, loop.index, values[4]), align=4)
            for each, total in zip(rows, sums, strict=True):
                factor = builder.load(address(1, each, loop.index, vector.element))
                factor = builder.insert_element(vector(ir.Undefined), factor, cgutils.int32_t(0))
                term = builder.fmul(builder.shuffle_vector(factor, factor, every_lane), line, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(result, left, right, types.intp, types.intp, height, width), emit


_add_tile: Any = intrinsic(prefer_literal=True)(_tile_code)


@jit(nogil=True)
def add_product(result: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """result [M, N] += left[:M, :K] @ right [K, N], in single precision. Only `left` may be transposed."""
    height, width = result.shape
    if width % LANES or right.shape[1] != width or len(left) < height or left.shape[1] < len(right):
        raise ValueError("The factors do not fit the result.")
    tall, wide = height - height % 4, width - width % _WIDE
    for column in range(0, wide, _WIDE):
        for row in range(0, tall, 4):
            _add_tile(result, left, right, row, column, 4, _WIDE)
        for row in range(tall, height):
            _add_tile(result, left, right, row, column, 1, _WIDE)
    for column in range(wide, width, LANES):
        for row in range(0, tall, 4):
            _add_tile(result, left, right, row, column, 4, LANES)
        for row in range(tall, height):
            _add_tile(result, left, right, row, column, 1, LANES)
