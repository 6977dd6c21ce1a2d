"""Symbolic values, and when two of them must be equal.

A term is an int or a tuple that starts with its operator. Arithmetic is on 64 bits; a narrower operation is opaque.
"""

import itertools
from collections import Counter

_serial = itertools.count()


def unknown():
    """Equal to nothing else."""
    return ("unknown", next(_serial))


def plus(*terms):
    return ("+", *terms)


def times(*terms):
    return ("*", *terms)


def is_a(term, operator):
    return isinstance(term, tuple) and term[0] == operator


class Values:
    """What is known of one function's variables, once all of it has been read."""

    def __init__(self):
        self.initialisers, self.changing, self._sums = {}, set(), {}
        # The ids of conditions that a jump can get past.
        self.skipped = set()

    def initialiser(self, term):
        """Of a variable that keeps its first value."""
        keeps = is_a(term, "variable") and term[1] not in self.changing
        return self.initialisers.get(term[1]) if keeps else None

    def truths(self, condition):
        """Terms that cannot be 0 if this one is not."""
        if (given := self.initialiser(condition)) is not None:
            yield from self.truths(given)
        elif is_a(condition, "both") or is_a(condition, "converted"):
            for part in condition[1 + is_a(condition, "converted") :]:
                yield from self.truths(part)
        else:
            yield condition

    def constant(self, term):
        normal = dict(self._normal(term))
        return normal.get(frozenset(), 0) if set(normal) <= {frozenset()} else None

    def equal(self, one, other):
        return self.constant(plus(one, times(-1, other))) == 0

    def _normal(self, term):
        """A polynomial: a set of (product, coefficient), where a product is a set of (atom, power)."""
        if isinstance(term, int):
            return _polynomial({frozenset(): term})
        operator, *operands = term
        if operator == "variable":
            return self._variable(term)
        if operator == "element":
            return self._normal(operands[0])
        if operator == "+":
            total = Counter()
            for operand in operands:
                total.update(dict(self._normal(operand)))
            return _polynomial(total)
        if operator == "*":
            total = self._normal(1)
            for operand in operands:
                products = Counter()
                for (left, a), (right, b) in itertools.product(total, self._normal(operand)):
                    products[frozenset((Counter(dict(left)) + Counter(dict(right))).items())] += a * b
                total = _polynomial(products)
            return total
        return _atom((operator, *(self._normal(each) if isinstance(each, int | tuple) else each for each in operands)))

    def _variable(self, term):
        """Each mention of one that changes is another value. The rest stand for their initialisers, if those last."""
        if term[1] in self.changing:
            return _atom(unknown())
        if term not in self._sums:
            self._sums[term] = _atom(term)
            if (given := self.initialiser(term)) is not None and self._lasts(given):
                self._sums[term] = self._normal(given)
        return self._sums[term]

    def _lasts(self, term):
        if not isinstance(term, tuple):
            return True
        if term[0] == "variable":
            return term[1] not in self.changing
        return term[0] != "unknown" and all(map(self._lasts, term[1 : 2 if term[0] == "element" else None]))


def _atom(atom):
    return frozenset({(frozenset({(atom, 1)}), 1)})


def _polynomial(coefficients):
    return frozenset((product, value % 2**64) for product, value in coefficients.items() if value % 2**64)
