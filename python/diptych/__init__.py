"""CLIP embeddings, classes and searches from diptych's C++ library. `python -m diptych` runs its commands."""

from diptych._model import Guess, Hit, Model, load

__all__ = ["Guess", "Hit", "Model", "load"]
