"""The classic methods that suit a frozen encoder, on CIFAR-100 in ten tasks of ten classes."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    variants = {
        "Finetune": {"method": "finetune"},
        "ER": {"method": "er"},
        "iCaRL": {"method": "icarl"},
        "LUCIR": {"method": "lucir", "train.learning_rate": 0.1},  # Cosines do not grow with the features' length.
        "Prototypes": {"method": "prototypes"},
        "FeCAM": {"method": "fecam"},
        "RanPAC": {"method": "ranpac"},
        "Joint": {"method": "joint"},
    }
    return Sweep("classic/cifar100_dinov2", variants)
