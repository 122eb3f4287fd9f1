"""Accuracy by session in Table I of the CEC+ paper (Wang, Zhao and Qian, IEEE TCSVT, 2024)."""

# By data set, base classes, ways and shots. CEC is the paper's own rerun of it.
ACCURACY = {
    ("cifar100", 60, 5, 5): {
        "CEC+": (81.25, 77.23, 73.30, 69.41, 66.69, 63.93, 62.16, 59.62, 57.41),
        "CEC": (81.30, 76.37, 72.17, 67.84, 64.78, 61.78, 59.54, 57.37, 55.02),
    },
}
CAVEAT = (
    "Published scores are from Table I of Wang, Zhao and Qian (2024), with a ResNet-18 trained for 100 epochs."
    " They are a like-for-like target only for the paper's recipe."
)
