"""Every method of the classic setting, on CIFAR-100 in ten tasks of ten classes."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    variants = {
        "Finetune": {"method": "finetune"},
        "ER": {"method": "er"},
        "iCaRL": {"method": "icarl"},
        "LUCIR": {"method": "lucir", "model.final_relu": False},
        "PODNet": {"method": "podnet", "model.final_relu": False},
        "Prototypes": {"method": "prototypes"},
        "FeCAM": {"method": "fecam"},
        "RanPAC": {"method": "ranpac"},
        "Joint": {"method": "joint"},
    }
    return Sweep("classic/cifar100", variants)
