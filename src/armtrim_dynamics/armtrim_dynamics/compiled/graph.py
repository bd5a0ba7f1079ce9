"""Records scalar arithmetic as a graph, and differentiates the graph in reverse.

Plain floats stay plain, so the zeros and ones in a robot's geometry never become instructions.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Scalar: TypeAlias = "Node | float"
Symbols: TypeAlias = NDArray[Any]  # An array of Scalar.


class Graph:
    """The operations that have been recorded on a set of inputs."""

    def __init__(self) -> None:
        self._nodes: dict[tuple, Node] = {}

    def node(self, operation: str, *operands: Any) -> "Node":
        """Return an operation's node. The same operation on the same operands is recorded once."""
        key = (operation, *operands)
        if key not in self._nodes:
            self._nodes[key] = Node(self, len(self._nodes), operation, operands)
        return self._nodes[key]

    def input(self, slot: int, shape: Sequence[int]) -> Symbols:
        """Return the nodes that read one sample of the kernel's array number `slot`."""
        entries = [self.node("input", slot, index) for index in range(math.prod(shape))]
        return np.array(entries, dtype=object).reshape(shape)


class Node:
    """A traced scalar. Arithmetic on it records further nodes in its graph.

    Attributes:
        number: Its place in the order of recording.
        operation: "input", "add", "multiply", "negate", "reciprocal", "sin" or "cos".
        operands: Nodes and floats or, for an input, its slot and its index.
    """

    __slots__ = ("graph", "number", "operands", "operation")

    def __init__(self, graph: Graph, number: int, operation: str, operands: tuple) -> None:
        self.graph = graph
        self.number = number
        self.operation = operation
        self.operands = operands

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Node | float | int):
            return NotImplemented
        if other == 0:
            return self
        return self._commuting("add", other)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Node | float | int):
            return NotImplemented
        if other == 0:
            return 0.0
        if other == 1:
            return self
        if other == -1:
            return -self
        # Signs move outward, so that x y and (-x) y share their product.
        if self.operation == "negate":
            return -(self.operands[0] * other)
        if isinstance(other, Node) and other.operation == "negate":
            return -(self * other.operands[0])
        return self._commuting("multiply", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Node":
        if self.operation == "negate":
            return self.operands[0]
        return self.graph.node("negate", self)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def _commuting(self, operation: str, other: Scalar) -> "Node":
        """Record the operands in a fixed order, so that x + y and y + x are one node."""
        if not isinstance(other, Node):
            return self.graph.node(operation, self, float(other))
        if self.number < other.number:
            return self.graph.node(operation, self, other)
        return self.graph.node(operation, other, self)


def reciprocal(x: Scalar) -> Scalar:
    """Return 1 / x. For a constant zero it is infinite, as it would be at run time."""
    if isinstance(x, Node):
        return x.graph.node("reciprocal", x)
    return 1 / x if x else math.inf


def sin_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    """Return the sine and the cosine of x."""
    if isinstance(x, Node):
        return x.graph.node("sin", x), x.graph.node("cos", x)
    return math.sin(x), math.cos(x)


def needed_for(outputs: Iterable[Scalar]) -> list[Node]:
    """Return the nodes that `outputs` depend on, in the order of their recording."""
    found: set[Node] = set()
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in found:
            found.add(node)
            stack += node.operands
    return sorted(found, key=lambda node: node.number)


def adjoint(output: Symbols, weights: Symbols, inputs: Sequence[Symbols]) -> list[Symbols]:
    """Return the gradient of sum(weights * output) for each input, flattened.

    The gradients cost a fixed multiple of the output itself.
    """
    gradients: dict[Scalar, Any] = {}
    for node, weight in zip(output.flat, weights.flat, strict=True):
        gradients[node] = gradients.get(node, 0.0) + weight
    for node in reversed(needed_for(output.flat)):
        for operand, slope in _partial_derivatives(node):
            if isinstance(operand, Node):
                gradients[operand] = gradients.get(operand, 0.0) + slope * gradients.get(node, 0.0)
    return [np.array([gradients.get(x, 0.0) for x in array.flat], object) for array in inputs]


def _partial_derivatives(node: Node) -> list[tuple[Scalar, Scalar]]:
    """Return each operand of a node, with the derivative of the node by that operand."""
    first = node.operands[0]
    last = node.operands[-1]
    match node.operation:
        case "add":
            return [(first, 1.0), (last, 1.0)]
        case "multiply":
            return [(first, last), (last, first)]
        case "negate":
            return [(first, -1.0)]
        case "reciprocal":
            return [(first, -node * node)]
        case "sin":
            return [(first, sin_cos(first)[1])]
        case "cos":
            return [(first, -sin_cos(first)[0])]
    return []
