"""Removing the reshape between a product and the maps that follow it.

A layer multiplies all its rows as one matrix, and then adds its bias to a result of three axes,
say. The product's kernel can add the bias too, but only if both have one shape.
"""

from collections.abc import Collection

import numpy as np

from autonn.compiler.kernels.graph import Value, dense_strides, users_of
from autonn.core.types import Shape


def with_products_reshaped(values: list[Value], outputs: Collection[Value]) -> list[Value]:
    """`values`, where a product that is used only in another shape now has that shape."""
    users, removed = users_of(values, outputs), set()
    for view in values:
        product = view.base
        is_reshape = view.size == product.size and view.strides == dense_strides(view.shape)
        if product.kind != "product" or users[product] != {view} or not is_reshape:
            continue
        maps = [user for user in users[view] if user and user.kind == "map"]
        if len(maps) == len(users[view]) and _reshape(product, view.shape):
            removed.add(view)
            for user in maps:
                user.operands = tuple(product if x is view else x for x in user.operands)
    return [value for value in values if value not in removed]


def _reshape(product: Value, shape: Shape) -> bool:
    """Give `product` this shape, if its operands need no copy for that."""
    if shape[-1:] != product.shape[-1:]:  # the vectors lie along the last axis
        return False
    a, b, *scratch = product.operands
    whole, views = shape + a.shape[len(product.shape) :], []
    for operand in (a, b):
        try:
            strides = np.reshape(operand.outline(), whole, copy=False).strides
        except ValueError:
            return False
        strides = tuple(stride * (size > 1) for stride, size in zip(strides, whole, strict=True))
        views.append(Value("view", whole, a.dtype, (operand.base,), (operand.offset, strides)))
    product.shape, product.operands = shape, (*views, *scratch)
    return True
