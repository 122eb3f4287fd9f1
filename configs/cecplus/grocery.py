"""The CEC+ paper's CUB-200 recipe on the grocery photos: 41 base classes, and 8 sessions of 5.

    python -m benchmarks.grocery GroceryStoreDataset/dataset DIR
    cil run cecplus/grocery --config.data.dir=DIR

Like CUB-200 they are fine-grained, with about 30 training photos a class. They are by Klasson, Zhang and Kjellström
(WACV 2019), at marcusklasson/GroceryStoreDataset.
"""

from ml_collections import ConfigDict

from cil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("cecplus/cub200")
    config.data.update(name="folders", base_classes=41, ways=5, draw=0)
    config.fact.virtual = 40
    config.sppr.ways = 5
    return config
