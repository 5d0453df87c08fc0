"""CLIP embeddings from diptych's C++ library. `python -m diptych` runs its commands."""

from diptych._model import Model, load

__all__ = ["Model", "load"]
