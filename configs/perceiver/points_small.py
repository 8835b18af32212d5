"""A small Perceiver for any folder of meshes or point clouds, on a laptop.

    vidjax train --config perceiver/points_small --data my_shapes --workdir runs/shapes

It does not rotate them, so shapes of one class should stand alike.
"""

from ml_collections import ConfigDict

from perceiver_jax import Points
from perceiver_jax.recipe import laptop_recipe
from vidjax.config import bind
from vidjax.data import PointClouds


def get_config() -> ConfigDict:
    inputs = bind(PointClouds, num_points=256, stretch=0.2, num_samplings=4)
    return laptop_recipe(inputs, bind(Points, num_bands=4, max_resolution=8), {})
