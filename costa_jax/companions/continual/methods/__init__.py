"""The eight methods, and their reference. Each overrides what it needs of `contract.Method`."""

from costa_jax.companions.continual.methods.agem import Agem
from costa_jax.companions.continual.methods.contract import Method
from costa_jax.companions.continual.methods.ewc import Ewc
from costa_jax.companions.continual.methods.finetune import Finetune
from costa_jax.companions.continual.methods.l2 import L2
from costa_jax.companions.continual.methods.mas import Mas
from costa_jax.companions.continual.methods.multitask import MultiTask
from costa_jax.companions.continual.methods.packnet import PackNet
from costa_jax.companions.continual.methods.perfect_memory import PerfectMemory
from costa_jax.companions.continual.methods.vcl import Vcl

METHODS: dict[str, type[Method]] = {
    "finetune": Finetune,
    "l2": L2,
    "ewc": Ewc,
    "mas": Mas,
    "vcl": Vcl,
    "packnet": PackNet,
    "agem": Agem,
    "perfect-memory": PerfectMemory,
    "multitask": MultiTask,
}
