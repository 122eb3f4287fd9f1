"""Changes that several shipped configs make."""

from ml_collections import ConfigDict


def use_dinov2(config: ConfigDict) -> None:
    """Switch a config to a frozen DINOv2-small, on the largest centred square of each image at 224 px."""
    config.model.update(pretrained="facebook/dinov2-small", frozen=True, encode_batch_size=256)
    config.augment.update(size=224, crop="none", flip=False, brightness=0.0, centre=1.0, interpolation="cubic")


def use_glyphs(config: ConfigDict) -> None:
    """Switch a config to the generated demo data, and to a network that learns it in seconds."""
    config.data.name = "glyphs"
    config.model.update(backbone="resnet8", encode_batch_size=64)
    config.augment.update(size=16, crop="pad", pad=1, flip=False)
