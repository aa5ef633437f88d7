"""Makes the seeded choices about training rows, which no cut into splits or workers can change."""

import numpy as np

from guagua_py.wire import Array
from nn.data.encode.folds import FOLDS
from nn.data.store.sampling import draws, seed_of
from nn.training.spec.inputs import Inputs
from nn.training.spec.options import TrainingOptions
from nn.training.spec.training_spec import TrainingSpec


def row_chances(seed: int, purpose: object, file: object, numbers: Array) -> Array:
    return draws(seed_of(seed, purpose, file), numbers)


class RowDraws:
    """Each method takes a split of the training part, and the positions of rows in it."""

    def __init__(self, options: TrainingOptions, inputs: Inputs, spec: TrainingSpec) -> None:
        self._options, self._source = options, inputs.sources["train"]
        self._ends = np.cumsum([0, *spec.rows["train"]]) if spec.rows else None
        self._first_split = {s.file: n for n, s in reversed(list(enumerate(self._source.splits)))}

    def identify(self, split: int, positions: Array) -> tuple[object, Array]:
        """Returns the rows' file and their numbers in it, however the file is cut or spelt."""
        file, start = self._source.splits[split][:2]
        name = self._source.files[file].name
        if self._ends is None:
            return (name, start), positions
        return name, positions + self._ends[split] - self._ends[self._first_split[file]]

    def chosen(self, split: int, positions: Array, purpose: object, rate: float) -> Array:
        """A row keeps this choice when other files are added."""
        name, numbers = self.identify(split, positions)
        return row_chances(self._options.seed, purpose, name, numbers) < rate

    def uniform(self, split: int, positions: Array, purpose: object) -> Array:
        """Goes by a row's place in the whole table, whatever its file is called."""
        assert self._ends is not None
        return draws(seed_of(self._options.seed, purpose), self._ends[split] + positions)

    def is_held_out(self, split: int, positions: Array) -> Array:
        return self.chosen(split, positions, "validation", self._options.rows.held_out_rate)

    def folds(self, split: int, positions: Array) -> Array:
        """Returns each row's fold for label statistics, which is `FOLDS` if it is held out."""
        folds = (self.uniform(split, positions, "folds") * FOLDS).astype(np.intp)
        return np.where(self.is_held_out(split, positions), FOLDS, folds)
