"""The physics back ends: MuJoCo's C engine, MJX and Warp."""
