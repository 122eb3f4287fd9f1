"""Few-shot methods that take no gradient step after the base session, on a frozen DINOv2-small."""

from cil_jax import Sweep


def get_sweep() -> Sweep:
    variants = {
        "Prototypes": {"method": "prototypes"},
        "Prototypes, whitened": {"method": "prototypes", "classifier.whiten": True},
        "TEEN": {"method": "teen"},
        "FeCAM": {"method": "fecam"},
        "FeCAM, calibrated": {"method": "fecam", "fecam.calibrated": True},
        "FeCAM's first form, calibrated": {"method": "fecam", "fecam.form": "paper", "fecam.calibrated": True},
        "RanPAC": {"method": "ranpac"},
        "RanPAC, calibrated": {"method": "ranpac", "ranpac.calibrated": True},
        # As many samples as a base class has images.
        "RanPAC, calibrated and balanced": {"method": "ranpac", "ranpac.calibrated": True, "ranpac.samples": 500},
    }
    return Sweep("cecplus/cifar100_dinov2", variants)
