"""Deployments: a model with its options and its pre- and post-processing, from one YAML file."""

from .deployment import Deployment

__all__ = ["Deployment"]
