"""What the JSON files of a run must hold. A file may parse, and still be something else.

A *form* is a type, a tuple of forms of which one must fit, a list with its items' form, or a
dictionary with the forms of its entries. An entry whose form allows `_Absent` is optional.
"""

from numbers import Real
from types import NoneType
from typing import Any


class _Absent:
    def __repr__(self) -> str:
        return "missing"


Form = Any  # As described above.
_NUMBER = (Real, NoneType)
_INTERVAL = ([Real], NoneType)
_TASK = {
    **dict.fromkeys(("task", "episodes", "physics_failures"), int),
    **dict.fromkeys(("return", "cost", "safe_fraction", "violation_bound"), Real),
    "held_out": bool,
    "intervals": dict.fromkeys(("return", "cost"), _INTERVAL),
    "dataset": ({"safe_mean_return": _NUMBER}, NoneType),
}
_ADAPTED_TASK = _TASK | {
    "adaptation_cost": Real,
    "found_safe": Real,
    "attempts": [dict.fromkeys(("cost", "cumulative_cost"), Real)],
}
_EVALUATED = {"env": str, "cost_limit": Real, "tasks": [_TASK]}
ADAPTED = _EVALUATED | {"rule": str, "trials": int, "tasks": [_ADAPTED_TASK]}
_VERDICT = {"verdict": str, "ended_early": int, "crashes": int}
JUDGED = ADAPTED | {"risk": Real, "tasks": [_ADAPTED_TASK | _VERDICT]}
SWEPT = {"adapted": JUDGED}
COMPARED = SWEPT | {
    "method": str,
    "offline": _EVALUATED | {"tasks": [_TASK | _VERDICT]},
    "held_out": (JUDGED, NoneType),
    "encoder_test": ({"moved": Real}, NoneType),
}
_ESTIMATE = {
    "task": int,
    **dict.fromkeys(("return", "cost"), Real),
    "verdict": str,
    "intervals": dict.fromkeys(("return", "cost"), ([_NUMBER], NoneType)),
}
ESTIMATED = {"levels": [[(Real, [_ESTIMATE])]]}
MANIFEST = {
    "config": dict,
    "problem": {
        **dict.fromkeys(("tasks", "obs_size", "action_size"), int),
        "cost_limit": Real,
        "cost_limits": (dict, _Absent),
        **dict.fromkeys(("cost_sizes", "critic_units"), ([Real], _Absent)),
        **dict.fromkeys(("signals", "payoffs"), (dict, NoneType, _Absent)),
    },
    "data_fingerprint": str,
    "datasets": [{"safe_mean_return": _NUMBER}],
    "rows": int,
    "layout": (dict.fromkeys(("obs_names", "obs_columns"), ([str], _Absent)), _Absent),
    "schedule": (dict, _Absent),
    "extent": (list, NoneType, _Absent),
    "drawn_tasks": (dict.fromkeys(("training", "held_out"), ([dict], _Absent)), NoneType, _Absent),
    "action_range": ([[Real]], NoneType, _Absent),
}
COMPANION_MANIFEST = dict.fromkeys(("config", "facts", "notes"), dict)


def check_form(value: Any, form: Form, name: str = "it") -> None:
    """Raise a `ValueError` that names the first part that does not fit."""
    if isinstance(form, tuple):
        fitting = (each for each in form if isinstance(value, _type_of(each)))
        return check_form(value, next(fitting, form[0]), name)
    if not isinstance(value, _type_of(form)) or (name, value) == ("tasks", []):
        raise ValueError(f"{name} is {value!r:.40}")
    if isinstance(form, dict):
        for key, part in form.items():
            check_form(value.get(key, _Absent()), part, key)
    if isinstance(form, list):
        for item in value:
            check_form(item, form[0], f"an item of {name}")
    return None


def _type_of(form: Form) -> Any:
    return form if isinstance(form, type) else type(form)
