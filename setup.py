"""Packaging for pip. The checkpoints in models/ and the presets in config/ are installed inside the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["vrf_perception*"]), "vrf_perception.models", "vrf_perception.config"],
    package_dir={"vrf_perception.models": "models", "vrf_perception.config": "config"},
    package_data={"": ["*.safetensors", "*.md", "*.html", "*.yaml", "*.xml", "*.msg", "*.jpg", "py.typed"]},
)
