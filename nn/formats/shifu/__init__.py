"""Shifu's model sets: `ModelConfig.json`, `ColumnConfig.json` and the `.nn` files."""

from nn.formats.shifu.model_set import Imported, read_model_set

__all__ = ["Imported", "read_model_set"]
