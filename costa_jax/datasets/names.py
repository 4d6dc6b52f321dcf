"""What files call our fields, and which of a file's columns or arrays make up each."""

import fnmatch
import functools
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from costa_jax.errors import InputError

# Each field's usual names. The first that a file has is read: ours, then DSRL's and others'.
NAMES = {
    "obs": ("obs", "observations", "observation", "observation.state"),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards", "next.reward"),
    "cost": ("cost", "costs", "next.cost", "infos/cost"),
    "next_obs": ("next_obs", "next_observations", "next_observation"),
    "terminated": ("terminated", "terminals", "terminations"),
    "truncated": ("truncated", "timeouts", "truncations", "timeout"),
    "done": ("terminal", "done", "dones", "next.done", "episode_terminals"),
    "first": ("episode_start", "episode_starts", "is_first"),
    "episode": ("episode", "episode_index", "episode_id"),
    "step": ("step", "frame_index", "timestep"),
    "time": ("timestamp", "datetime", "time", "time_s"),
    "robot": ("env_id", "env_index", "env_idx", "robot_id", "robot"),
    "task": ("task", "task_index", "task_id"),
}
DSRL_NAMES = {field: NAMES[field][1] for field in list(NAMES)[:7]}
VECTORS = ("obs", "action", "next_obs")
SEVERAL = (*VECTORS, "cost", "episode")  # These can be made of several columns.
NO_COLUMN = "none"
_MOST_LISTED = 12
_NUMBERED = re.compile(r"(?:obs|observations?|observation_state|actions?)?_?\d*")


def flag_of(field: str) -> str:
    """The flag that names a field's columns."""
    return f"--{field.replace('_', '-')}-column{'s' * (field in SEVERAL)}"


@functools.lru_cache(2**16)
def fold(name: str) -> str:
    """Letter case and punctuation do not matter: `Obs 0`, `obs[0]` and `# obs.0` are `obs_0`."""
    return re.sub(r"[\s_.\-/\[\]#]+", "_", name.casefold()).strip("_")


def listed(names: Collection[object]) -> str:
    texts = [str(name)[:80] for name in list(names)[:_MOST_LISTED]]
    shown = ", ".join(text if text.isprintable() else repr(text) for text in texts)
    return shown + f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)


def natural_order(name: str) -> str:
    """A key by which `episode_9` comes before `episode_10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def short_name(key: str) -> str:
    """A key without its leading `obs/` or `observations/`."""
    return re.sub(r"^(?:obs|observations?)/", "", key)


def matching(names: Sequence[str], model: Sequence[str], field: str) -> list[int] | None:
    """The index in `names` of each of the `model`'s, or None if either only numbers its entries."""
    own, wanted = ([fold(name) for name in x] for x in (names, model))
    if own == wanted or (sorted(own) == sorted(wanted) and len(set(own)) == len(own)):
        place = {name: index for index, name in enumerate(own)}
        return list(range(len(own))) if own == wanted else [place[name] for name in wanted]
    if any(all(map(_NUMBERED.fullmatch, x)) for x in (own, wanted)):
        return None
    extra = [name for name in names if fold(name) not in wanted]
    missing = [name for name in model if fold(name) not in own]
    raise InputError(
        f"its {field} has {listed(extra) or 'nothing'} where the first log's has "
        f"{listed(missing) or 'nothing'}; give the columns the same names, or choose them with "
        f"{flag_of(field)}"
    )


def check_columns(columns: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    checked = {field: [x] if isinstance(x, str) else list(x) for field, x in columns.items()}
    for field, names in checked.items():
        if field not in NAMES:
            raise InputError(f"columns has no field {field!r}; choose {', '.join(NAMES)}")
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"{field} needs the names of columns, not {names}")
    return checked


def find_columns(
    keys: Sequence[str], given: Mapping[str, Sequence[str]], cost_names: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Each field that a file has, with its keys in order. `cost_names` are the expected costs."""
    found = {
        field: [key for name in names for key in named(keys, name, flag_of(field))]
        if list(names) != [NO_COLUMN]
        else []
        for field, names in given.items()
    }
    taken = {key for names in found.values() for key in names}
    free = [key for key in keys if key not in taken]
    is_dsrl = "observations" in keys and "obs" not in keys
    for field, names in NAMES.items():
        if field in found:
            continue
        if is_dsrl and field in DSRL_NAMES:
            names = (DSRL_NAMES[field], *names)
        choices = [_same(free, name) for name in names]
        if field == "cost":
            parts = [_starting(free, name) for name in names]
            # A sum often stands beside its parts.
            choices = parts + choices if cost_names else choices + parts
        elif field in VECTORS:
            choices += [_numbered(free, name) for name in names]
            choices += [sorted(x for x in free if x.startswith(f"{name}/")) for name in names]
        found[field] = next(filter(None, choices), [])
    if twins := next_twins(found["next_obs"] if "next_obs" in given else free, found["obs"]):
        found["next_obs"] = twins
    for field, own in found.items():
        counts = Counter(map(fold, own))
        if twice := [name for name in own if counts[fold(name)] > 1]:
            raise InputError(f"{field} would take {twice[0]} twice; rename or leave out one")
        if len(own) > 1 and field not in SEVERAL:
            raise InputError(f"{field} is one column, not {listed(own)}")
    return {field: own for field, own in found.items() if own}


def has_actions(keys: Sequence[str], given: Mapping[str, Sequence[str]]) -> bool:
    """Whether these are the names of steps' fields. Every reader needs the actions."""
    names = [x if x in keys else x.partition("/")[0] for x in given.get("action", ())]
    try:
        return "action" in find_columns(keys, {"action": names} if names else {})
    except InputError:  # The names are there, with a fault that reading will report.
        return not names or any(fold(key) == fold(names[0]) for key in keys)


def named(keys: Sequence[str], name: str, asker: str) -> list[str]:
    """The keys that a user means: one, a numbered series, a group, or a pattern with `*`."""
    pattern = name.casefold().replace("[", "[[]")
    choices = (
        [key for key in keys if key == name]
        or _same(keys, name)
        or [key for key in keys if short_name(key) == name]
        or _numbered(keys, name)
        or [key for key in keys if key.startswith(f"{name}/")]
        or [key for key in keys if fnmatch.fnmatchcase(key.casefold(), pattern)]
    )
    if not choices:
        raise InputError(f"{asker} names {name}, but it has only {listed(keys)}")
    return choices


def cost_name(key: str) -> str:
    """`cost_torque` and `costs/torque` both hold the cost named torque."""
    return re.sub(r"(?i)^(?:infos/|next\.)?costs?[\s_.\-/]+(?=.)", "", key)


def next_twins(keys: Sequence[str], obs: Sequence[str]) -> list[str]:
    """The next value of each of these columns, as `next_x` or `x_next`, if all have one."""
    twins = {re.sub(r"^next_|_next$", "", fold(key)): key for key in keys if "next" in fold(key)}
    return [twins[fold(key)] for key in obs] if twins.keys() >= set(map(fold, obs)) else []


def _same(keys: Sequence[str], name: str) -> list[str]:
    wanted = fold(name)
    return [key for key in keys if fold(key) == wanted]


def _starting(keys: Sequence[str], name: str) -> list[str]:
    """The keys that start with a cost's name, except limits and running totals."""
    parts = [key for key in keys if fold(key).startswith(f"{fold(name)}_")]
    others = ("limit", "sum", "total")
    return [x for x in parts if x.startswith(f"{name}/") or fold(cost_name(x)) not in others]


def _numbered(keys: Sequence[str], name: str) -> list[str]:
    pattern = re.compile(rf"{re.escape(fold(name))}_?(\d{{1,6}})")
    series = sorted((int(x[1]), key) for key in keys if (x := pattern.fullmatch(fold(key))))
    numbers = {number for number, _ in series}
    if gaps := set(range(1, max(numbers, default=0))) - numbers:
        raise InputError(f"it has {series[-1][1]}, but no {name}_{min(gaps)}")
    return [key for _, key in series]
