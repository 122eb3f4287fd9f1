"""Accuracy by session in Table I of the CEC+ paper (Wang, Zhao and Qian, IEEE TCSVT, 2024)."""

# By data set, base classes, ways and shots. CEC is the paper's own rerun of it.
ACCURACY: dict[tuple[str, int, int, int], dict[str, tuple[float, ...]]] = {
    ("cifar100", 60, 5, 5): {
        "CEC+": (81.25, 77.23, 73.30, 69.41, 66.69, 63.93, 62.16, 59.62, 57.41),
        "CEC": (81.30, 76.37, 72.17, 67.84, 64.78, 61.78, 59.54, 57.37, 55.02),
    },
    ("mini_imagenet", 60, 5, 5): {
        "CEC+": (82.65, 77.82, 73.59, 70.24, 67.74, 64.82, 61.91, 59.96, 58.35),
        "CEC": (82.25, 76.91, 72.57, 69.17, 66.23, 63.32, 60.37, 58.28, 56.90),
    },
    ("cub200", 100, 10, 5): {
        "CEC+": (79.46, 76.11, 73.12, 69.31, 67.97, 65.86, 64.50, 63.83, 62.20, 62.00, 60.97),
        "CEC": (78.12, 74.52, 71.71, 68.00, 66.44, 63.82, 62.67, 61.52, 59.71, 59.41, 58.41),
    },
}
CAVEAT = (
    "Published scores are from Table I of Wang, Zhao and Qian (2024), with a ResNet-18 trained on the base session."
    " They are a like-for-like target only for the paper's recipe."
)
