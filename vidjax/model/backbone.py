"""The contract of a backbone, and its optional abilities.

They are defined in `vidjax.tasks.backbones`, because tasks use them and sit below this package.
"""

from vidjax.tasks.backbones import (
    Backbone,
    ExportsToTransformers,
    HasAttentionMap,
    HasComputeDtype,
    HasFeatureMaps,
    HasHeadInit,
    HasUnpooledFeatures,
    SupportsRemat,
)

__all__ = [
    "Backbone",
    "ExportsToTransformers",
    "HasAttentionMap",
    "HasComputeDtype",
    "HasFeatureMaps",
    "HasHeadInit",
    "HasUnpooledFeatures",
    "SupportsRemat",
]
