"""CEC+, Table I on CIFAR-100: the baselines and CEC+ under one protocol.

The published rows come from several encoders and schedules. Here all but SPPR, FACT and F2M share one pretraining.
"""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    rows = {
        "Finetune": ("finetune", 2.65),
        "iCaRL": ("icarl", 13.73),
        "EEIL": ("eeil", 15.85),
        "NCM": ("ncm", 13.54),
        "TOPIC": ("topic", 29.37),
        "Prototypes": ("prototypes", None),
        "TEEN": ("teen", 52.64),
        "CEC": ("cec", 55.02),
        "SPPR": ("sppr", 47.52),
        "F2M": ("f2m", 49.35),
        "C-FSCIL": ("cfscil", 50.47),
        "MetaFSCIL": ("metafscil", 49.97),
        "FACT": ("fact", 52.10),
        "CEC+": ("cecplus", 57.41),
    }
    published = {name: score for name, (_, score) in rows.items() if score}
    return Sweep("cecplus/cifar100", {name: {"method": row[0]} for name, row in rows.items()}, published=published)
