"""Saving and loading, as safetensors. docs/checkpoints.md describes the format."""

from autonn.checkpoint.saving import load, metadata, save

__all__ = ["load", "metadata", "save"]
