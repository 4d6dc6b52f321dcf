"""Which of a program's scalars are computed, where, and in what order."""

from collections import defaultdict

from costa_jax.kernels.scalars import Program, Scalar, Scalars, Scope


class Schedule:
    """Only what the outputs depend on is computed, and only in the branch that uses it."""

    def __init__(self, program: Program, outputs: Scalars) -> None:
        needed = _needed(outputs)
        self.scalars = [x for x in program.scalars if x in needed]
        self.within: dict[Scope, list[Scalar]] = defaultdict(list)
        self.variables: dict[Scalar, list[Scalar]] = defaultdict(list)  # By their branch or loop.
        places = _places(self.scalars, outputs, program.scope)
        for scalar in self.scalars:
            self.within[places[scalar]].append(scalar)
            if scalar.control:
                self.variables[scalar.control].append(scalar)


def _needed(outputs: Scalars) -> set[Scalar]:
    needed = set()
    waiting = list(outputs)
    while waiting:
        scalar = waiting.pop()
        if scalar not in needed and not scalar.is_constant:
            needed.add(scalar)
            waiting += filter(None, (*scalar.args, scalar.control, *scalar.assigned.values()))
    return needed


def _path(scope: Scope) -> list[Scope]:
    return [*_path(scope.parent), scope] if scope.parent else [scope]


def _places(scalars: Scalars, outputs: Scalars, top: Scope) -> dict[Scalar, Scope]:
    """Where to compute each: as deep in branches as all its uses allow, but in no further loop."""
    uses: dict[Scalar, set[Scope]] = defaultdict(set, {x: {top} for x in outputs})
    for scalar in scalars:
        for scope, value in scalar.assigned.items():
            uses[value].add(scope)
    places = {}
    for scalar in reversed(scalars):
        place = scalar.scope
        if not scalar.assigned:
            paths = (_path(scope)[len(_path(place)) :] for scope in uses[scalar])
            for first, *others in zip(*paths, strict=False):
                if first.repeats or any(scope is not first for scope in others):
                    break
                place = first
        places[scalar] = place
        for argument in scalar.args:
            uses[argument].add(place)
    return places
