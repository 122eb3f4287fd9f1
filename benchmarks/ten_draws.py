"""CEC+'s Table II on the grocery photos, over ten draws of shots.

cil sweep benchmarks/ten_draws.py --config.data.dir=DIR
"""

from dataclasses import replace

from cil_jax import Sweep
from cil_jax.core.sweep import load_sweep


def get_sweep() -> Sweep:
    table = load_sweep("cecplus/ablation")
    return replace(table, base="cecplus/grocery", repeats={"data.draw": range(10)}, published={})
