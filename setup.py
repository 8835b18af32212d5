"""Lists the packages. `configs/` installs as `vidjax/configs`; all else is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

configs = [
    f"vidjax.configs.{family}" for family in find_namespace_packages("configs", exclude=["*__pycache__"])
]

setup(
    packages=[*find_packages(include=["vidjax*", "*_jax*"]), *configs],
    package_dir={"vidjax.configs": "configs"},
    package_data={"": ["py.typed", "README.md"], "vidjax.report": ["*.html", "*.css"]},
)
