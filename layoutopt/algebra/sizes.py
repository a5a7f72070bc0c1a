"""Sizes that may be symbolic: an integer, or an integer times a product of symbols.

Products are all that a Reshape needs. Any other expression becomes a symbol of its own, the same one for the same
expression, so two sizes compare equal only if they are equal in every run.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

_serials = itertools.count()


@dataclass(eq=False, slots=True)
class Symbol:
    sample: int
    """A typical value. It weighs costs, and never proves anything."""
    is_length: bool = True
    """False for a computed number that a Reshape might read as -1 or 0."""
    is_positive: bool = False
    """True if it is never zero in a run that ends well. Any other size may be."""
    zero_with: frozenset[Symbol] = frozenset()
    """It is zero whenever one of these is."""
    broadcast_of: frozenset[Size] = frozenset()
    """It is no smaller than any of these, unless it is zero."""
    serial: int = field(default_factory=lambda: next(_serials))


class Product:
    __slots__ = ("_hash", "coefficient", "symbols")

    def __init__(self, coefficient: int, symbols: tuple[Symbol, ...]) -> None:
        self.coefficient = coefficient
        self.symbols = symbols
        self._hash = hash((coefficient, symbols))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Product and self.symbols == other.symbols and self.coefficient == other.coefficient

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return self if other == 1 else other and Product(self.coefficient * other, self.symbols)
        symbols = sorted(self.symbols + other.symbols, key=lambda symbol: symbol.serial)
        return Product(self.coefficient * other.coefficient, tuple(symbols))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        names = [f"s{symbol.serial}" for symbol in self.symbols]
        return "*".join(names if self.coefficient == 1 else [str(self.coefficient), *names])


Size: TypeAlias = int | Product
Shape: TypeAlias = tuple[Size, ...]


def unknown(typical: int, *, is_length: bool = True) -> Product:
    """A size that equals no other."""
    return Product(1, (Symbol(typical, is_length),))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor`, if that is a whole number in every run."""
    if isinstance(size, int):
        return size // divisor if isinstance(divisor, int) and divisor and size % divisor == 0 else None
    coefficient = divisor if isinstance(divisor, int) else divisor.coefficient
    if not coefficient or size.coefficient % coefficient:
        return None
    left = list(size.symbols)
    for symbol in symbols_of(divisor):
        if symbol not in left:
            return None
        left.remove(symbol)
    return Product(size.coefficient // coefficient, tuple(left)) if left else size.coefficient // coefficient


def magnitude(size: Size) -> tuple[int, int]:
    """A sort key that puts a size before its multiples."""
    return (0, size) if isinstance(size, int) else (len(size.symbols), size.coefficient)


def symbols_of(size: Size) -> tuple[Symbol, ...]:
    return () if isinstance(size, int) else size.symbols


def sample(size: Size) -> int:
    return size if isinstance(size, int) else size.coefficient * math.prod(symbol.sample for symbol in size.symbols)


def is_length(size: Size) -> bool:
    return magnitude(size)[1] >= 0 and all(symbol.is_length for symbol in symbols_of(size))


def vanishing(*sizes: Size) -> set[Symbol]:
    """The symbols in these sizes that may be zero."""
    return {symbol for size in sizes for symbol in symbols_of(size) if not symbol.is_positive}


def is_positive(*sizes: Size) -> bool:
    return all(magnitude(size)[1] > 0 for size in sizes) and not vanishing(*sizes)


def note_positive(*sizes: Size) -> None:
    for symbol in vanishing(*sizes):
        for cause in (symbol, *symbol.zero_with):
            cause.is_positive = True


def vanishes_with(size: Size, cause: Size) -> bool:
    """Whether `size` is zero in each run in which `cause` is."""
    causes = {other for symbol in symbols_of(size) for other in (symbol, *symbol.zero_with)}
    return size == 0 or (cause != 0 and vanishing(cause) <= causes)


def broadcast_from(size: Size) -> frozenset[Size]:
    """The sizes of which it is the broadcast, or else itself."""
    is_bare = magnitude(size) == (1, 1)
    return (is_bare and symbols_of(size)[0].broadcast_of) or frozenset([size])


def fixed(shape: Iterable[Size]) -> tuple[int, ...] | None:
    """The shape as integers, unless a size is symbolic."""
    sizes = tuple(shape)
    numbers = tuple([size for size in sizes if isinstance(size, int)])
    return numbers if len(numbers) == len(sizes) else None


class Expressions:
    """Gives each expression that is no product one symbol, however often it is computed."""

    def __init__(self) -> None:
        self.doubts: set[Size] = set()
        """Sizes that would have settled others, had they been known never to be 0."""
        self._known: dict[Hashable, Product] = {}
        self._offsets: dict[Size, tuple[Size, int]] = {}

    def named(self, key: Hashable, typical: int, *, length: bool = True, positive: bool = False) -> Product:
        if key not in self._known:
            self._known[key] = Product(1, (Symbol(typical, length, positive),))
        return self._known[key]

    def add(self, a: Size, b: Size) -> Size:
        if isinstance(a, int):
            return a + b if isinstance(b, int) else self.add(b, a)
        if isinstance(b, int):
            base, offset = self._offsets.get(a, (a, 0))
            offset += b
            if not offset:
                return base
            grows = is_length(base) and offset > 0
            total = self.named(("+", base, offset), sample(base) + offset, length=grows, positive=grows)
            self._offsets[total] = (base, offset)
            return total
        if a.symbols == b.symbols:
            return Product(1, a.symbols) * (a.coefficient + b.coefficient)
        length = is_length(a) and is_length(b)
        positive = length and (is_positive(a) or is_positive(b))
        return self.named(("+", frozenset((a, b))), sample(a) + sample(b), length=length, positive=positive)

    def divide(self, a: Size, b: Size) -> Size:
        """Integer division, which ONNX rounds towards zero."""
        exact = quotient(a, b)
        if exact is not None:
            return exact
        typical = abs(sample(a)) // (abs(sample(b)) or 1) * (1 if sample(a) * sample(b) > 0 else -1)
        if isinstance(a, int) and isinstance(b, int):
            return typical
        return self.named(("/", a, b), typical, length=is_length(a) and is_length(b))

    def modulo(self, a: Size, b: Size) -> Size:
        typical = sample(a) % (sample(b) or 1)
        if isinstance(a, int) and isinstance(b, int):
            return typical
        return 0 if quotient(a, b) is not None else self.named(("%", a, b), typical, length=is_length(b))

    def broadcast(self, a: Size, b: Size) -> Size:
        if a == b or b == 1:
            return a
        if a == 1 or isinstance(b, int):
            return b
        if isinstance(a, int):
            return a
        first, second = broadcast_from(a), broadcast_from(b)
        if first >= second or second >= first:
            return a if first >= second else b
        joint = self.named(("broadcast", first | second), max(sample(a), sample(b)), positive=is_positive(a, b))
        joint.symbols[0].zero_with = frozenset(vanishing(*first, *second))
        joint.symbols[0].broadcast_of = first | second
        return joint
