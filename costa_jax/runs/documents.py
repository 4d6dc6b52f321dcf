"""What the JSON files of a run must hold, for `msgspec.convert` to check. They may hold more."""

from typing import Annotated, Any, Generic, NotRequired, TypedDict, TypeVar

import msgspec

Object = dict[str, Any]
Row = TypeVar("Row")
_Scores = TypedDict("_Scores", {"task": int, "return": float, "cost": float})
_Interval = list[float | None] | None
_Intervals = TypedDict("_Intervals", {"return": _Interval, "cost": _Interval})


class _Dataset(TypedDict):
    safe_mean_return: float | None


class _Attempt(TypedDict):
    cost: float
    cumulative_cost: float


class _Task(_Scores):
    episodes: int
    physics_failures: int
    safe_fraction: float
    violation_bound: float
    held_out: bool
    intervals: _Intervals
    dataset: _Dataset | None


class _AdaptedTask(_Task):
    adaptation_cost: float
    found_safe: float
    attempts: list[_Attempt]


class _JudgedTask(_Task):
    verdict: str
    ended_early: int
    crashes: int


class _AdaptedAndJudgedTask(_AdaptedTask, _JudgedTask):
    pass


class _Results(TypedDict, Generic[Row]):
    env: str
    cost_limit: float
    tasks: Annotated[list[Row], msgspec.Meta(min_length=1)]


class Adapted(_Results[_AdaptedTask]):
    rule: str
    trials: int


class Judged(_Results[_AdaptedAndJudgedTask]):
    rule: str
    trials: int
    risk: float


class Swept(TypedDict):
    adapted: Judged


class _EncoderTest(TypedDict):
    moved: float


class Compared(Swept):
    method: str
    offline: _Results[_JudgedTask]
    held_out: Judged | None
    encoder_test: _EncoderTest | None


class _Estimate(_Scores):
    verdict: str
    intervals: _Intervals


class Estimated(TypedDict):
    levels: list[tuple[float, list[_Estimate]]]


class _Planning(TypedDict):
    history: int
    entries: list[int]
    low: list[float]
    high: list[float]


class _Problem(TypedDict):
    tasks: int
    obs_size: int
    action_size: int
    cost_limit: float
    cost_limits: NotRequired[Object]
    cost_window: NotRequired[int | None]
    discrete: NotRequired[bool]
    cost_sizes: NotRequired[list[float]]
    critic_units: NotRequired[list[float]]
    planning: NotRequired[_Planning | None]
    payoffs: NotRequired[Object | None]


class _Layout(TypedDict, total=False):
    obs_names: list[str]
    obs_columns: list[str]


class _Drawn(TypedDict, total=False):
    training: list[Object]
    held_out: list[Object]


class StoredManifest(TypedDict):
    config: Object
    problem: _Problem
    data_fingerprint: str
    datasets: list[_Dataset]
    rows: int
    fingerprint: NotRequired[str | None]
    layout: NotRequired[_Layout]
    schedule: NotRequired[Object]
    extent: NotRequired[list[Any] | None]
    drawn_tasks: NotRequired[_Drawn | None]
    action_range: NotRequired[list[list[float]] | None]


class MetricsRow(TypedDict):
    step: int


class CompanionManifest(TypedDict):
    config: Object
    facts: Object
    notes: Object
