"""The benchmarks that others wrote, by companion, each with the module of its demo."""

SUITES = {
    "prior-data": {"manipulation": "drawer_demo"},
    "skills": {"antmaze": "antmaze_demo"},
    "continual": {"meta-world": "meta_world_demo"},
    "multi-agent": {"traffic-junction": "traffic_demo"},
}
COMPANIONS = tuple(SUITES)
