"""The Perceiver on ModelNet40, with the baselines that get the points on a random grid.

    vidjax train --config perceiver/modelnet40 --data ModelNet40 --workdir runs/modelnet40

The paper's top-1 is 85.7, from the best run on the test set. It has not been reproduced here.
"""

from ml_collections import ConfigDict

from cvrl_jax import R3D
from perceiver_jax import OnGrid, PlainTransformer, Points
from perceiver_jax.recipe import paper_recipe
from vidjax.config import Sweeps, Variants, bind
from vidjax.data import PointClouds
from vivit_jax import ViViT

VARIANTS: Variants = {
    "first_version": {"backbone.modality.max_resolution": 512, "backbone.modality.spacing": "log"},
    "unshared": {"backbone.tower_sharing": "none"},
    # The points come in random order, so laying them out in order is a random arrangement.
    **{
        f"vit_{patch}": {
            "backbone": bind(
                OnGrid, modality=bind(Points), network=bind(ViViT, size="B", tubelet_size=(1, patch, patch))
            ),
            "inputs.num_points": 48 * 48,
        }
        for patch in (2, 4, 8, 16)
    },
    "resnet": {
        "backbone": bind(OnGrid, modality=bind(Points), network=bind(R3D)),
        "inputs.num_points": 44 * 44,
    },
    "transformer": {"backbone": bind(PlainTransformer, modality=bind(Points)), "inputs.num_points": 44 * 44},
}
SWEEPS: Sweeps = {"baselines": ["", "resnet", "vit_2", "vit_4", "vit_8", "vit_16", "transformer"]}


def get_config() -> ConfigDict:
    return paper_recipe(
        bind(PointClouds),
        bind(Points),
        {
            "backbone.num_cross_attends": 2,
            "backbone.num_towers": 2,
            "batch_size": 512,
            "learning_rate": 1e-3,
            "schedule.milestones": (),
            "num_steps": 50_000,
        },
    )
