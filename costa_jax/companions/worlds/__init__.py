"""Others' simulators, set up as the companions' papers pose their tasks."""

from costa_jax.errors import require_extra

META_WORLD = "metaworld/"
DRAWER = "ogbench/drawer"
ANT_MAZE = "gymnasium_robotics:AntMaze_UMaze-v5"


def gymnasium_id(name: str) -> str:
    """What Gymnasium knows one of these as. Any other name stays."""
    if name.startswith(META_WORLD):
        from costa_jax.companions.worlds import meta_world

        return meta_world.register(name.removeprefix(META_WORLD))
    if name == DRAWER:
        require_extra("ogbench", "OGBench's scene")
        from costa_jax.companions.worlds import drawer  # noqa: F401 (registers it)
    return name
