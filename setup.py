"""Packaging for pip. The checkpoints in models/ are installed inside the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["vrf_perception*"]), "vrf_perception.models"],
    package_dir={"vrf_perception.models": "models"},
    package_data={"": ["*.safetensors", "*.md", "*.html", "*.yaml", "*.msg", "py.typed"]},
)
