"""CEC+'s Table II and Fig. 3b as one sweep, over ten draws of shots.

cil sweep benchmarks/ten_draws.py
"""

from dataclasses import replace

from cil_jax import Sweep
from cil_jax.core.sweep import load_sweep


def get_sweep() -> Sweep:
    table, figure = load_sweep("cecplus/ablation"), load_sweep("cecplus/top_k")
    points = {f"K = {value}": {"pirl.top_k": value} for value in figure.grid["pirl.top_k"]}
    variants = {**table.variants, **points}
    return replace(table, base="cecplus/cifar100_small", variants=variants, repeats={"data.draw": range(10)})
