"""Softmax and LogSoftmax, spelled out."""

from app.models.idioms.found import Found, Idiom, X
from app.models.idioms.terms import Made
from app.models.network import Node

_PEAK = Made("ReduceMax", X)
_SHIFTED = X - _PEAK
_POWERS = Made("Exp", _SHIFTED)
_TOTAL = Made("ReduceSum", _POWERS)
_LOGARITHM = Made("Log", _TOTAL)


def _spelled_out(found: Found) -> Node | None:
    if len(axes := found.axes(_PEAK, _TOTAL)) != 1:
        return None
    return found.as_one(_PEAK, "LogSoftmax" if _LOGARITHM in found else "Softmax", 13, found.name(X), axis=axes[0])


SPELLED_OUT = Idiom(_POWERS / _TOTAL | _SHIFTED - _LOGARITHM, _spelled_out)
