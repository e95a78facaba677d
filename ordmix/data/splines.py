"""Formulaic's splines, with validation of the arguments for which it gives wrong results."""

from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform


@stateful_transform
def build_b_spline(
    x: Any, df: int | None = None, knots: Any = None, *args: Any, _state: Any = None, **options: Any
) -> Any:
    """Return the basis of bs(), for `knots` in any order. It is constant beyond its bounds."""
    is_learning = "knots" not in _state
    knots = None if knots is None else np.sort(np.ravel(knots).astype(float)).tolist()
    basis = TRANSFORMS["bs"](
        x, df, knots, *args, _state=_state, **{"extrapolation": "clip"} | options
    )
    low, high = _state["lower_bound"], _state["upper_bound"]
    if is_learning and (outside := [knot for knot in knots or () if not low <= knot <= high]):
        raise ValueError(
            f"the knots {outside} are outside the range {low:g} to {high:g}. Remove them, or pass "
            "lower_bound= and upper_bound=."
        )
    return basis


@stateful_transform
def build_cyclic_spline(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    period: float | None = None,
    _state: Any = None,
    **options: Any,
) -> Any:
    """Return the basis of cc(), whose period is `period`, or `upper_bound` − `lower_bound`."""
    if "knots" not in _state:
        if period is not None and period > 0 and upper_bound is None:
            lower_bound = float(np.min(x)) if lower_bound is None else lower_bound
            upper_bound = lower_bound + period
        elif period is not None or lower_bound is None or upper_bound is None:
            raise ValueError(
                "cc() needs its period, which the data does not identify. Pass either a positive "
                "period=, as in cc(month, df=4, period=12), or lower_bound= and upper_bound=."
            )
        # The knots are quantiles of all the cycles.
        is_inside = (x >= lower_bound) & (x <= upper_bound)
        x = np.where(is_inside, x, lower_bound + (x - lower_bound) % (upper_bound - lower_bound))
    options = {"constraints": "center"} | options
    return TRANSFORMS["cc"](x, df, knots, lower_bound, upper_bound, _state=_state, **options)
