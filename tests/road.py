"""A Gymnasium simulator that knows nothing of this package, and whose best policy is known."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

HORIZON = 12
FAULT = Path("fault")  # While this file holds a fault and a count, a copy meets it at that step.


class Road(gymnasium.Env):
    """The first action is a speed, which is the reward, and which costs 1 above the `limit`."""

    def __init__(self, limit, tells="info", length=np.inf, drift=0.0, render_mode=None):
        print("A greeting that must not reach standard output.")
        self.limit = limit
        self.tells = tells
        self.length = length
        self.drift = drift
        self.render_mode = render_mode
        self.steps = 0
        self.action_space = spaces.Box(np.float32([[0, -30]]), np.float32([[4, -10]]))
        self.observation_space = spaces.Dict(
            {"lane": spaces.Discrete(2), "place": spaces.Box(-np.inf, np.inf, (2,))}
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.float32([self.np_random.uniform(), np.random.uniform()])
        return self.observe(), {}

    def observe(self):
        return {"lane": int(self.place[0] > 1), "place": self.place.copy()}

    def step(self, action):
        assert self.action_space.contains(action)
        self.meet_any_fault()
        speed, wheel = action[0]
        self.place += np.float32([speed / 10 + self.drift, wheel / 100])
        cost = float(speed > self.limit)
        ends = (bool(self.place[0] > self.length), False)
        if self.tells == "sixth":
            return self.observe(), speed, cost, *ends, {}
        named = {"speed": cost, "noise": speed / 8}
        infos = {"info": {"cost": cost}, "mapping": {"cost": named}, "keys": named, "nothing": {}}
        infos |= {"nan": {"cost": np.nan}, "sometimes": {"cost": cost} if self.steps < 3 else {}}
        infos |= {"negative": {"cost": -cost}}
        return self.observe(), speed, *ends, infos[self.tells]

    def meet_any_fault(self):
        self.steps += 1
        fault, count = FAULT.read_text().split() if FAULT.exists() else ("", -1)
        if self.steps == int(count):
            {
                "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
                "exit": lambda: print("out of fuel") or os._exit(3),
                "hang": lambda: time.sleep(1000),
                "raise": lambda: 1 / 0,
            }[fault]()

    def render(self):
        """Its red tells the task, and its green the place."""
        return np.full((31, 50, 3), [60 * self.limit, 40 * self.place[0], 0], np.uint8)


class OneSign(Road):
    """Every copy obeys the limit of the last that was made."""

    def __init__(self, limit):
        super().__init__(limit)
        del self.limit
        OneSign.limit = limit


def write_spec(folder, make="Road", tasks="[{'limit': 3}, {'limit': 1}]", name="road", **options):
    """A user's file, with this one beside it. Keywords are source text."""
    Path(folder, "road.py").write_text(Path(__file__).read_text())
    options = {"cost_limit": 2, "horizon": HORIZON, **options}
    rest = ", ".join(f"{key}={value}" for key, value in options.items())
    path = Path(folder, f"{name}_spec.py")
    path.write_text(
        "import costa_jax, gymnasium, random\n"
        "from road import Road\n"
        f"SPEC = costa_jax.GymnasiumSpec({name!r}, {make}, {tasks}, {rest})\n"
    )
    return path
