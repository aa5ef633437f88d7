"""Holds what every table layout finds: the live files, and how to read them."""

from dataclasses import dataclass, field

from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.storage.listing import InputFile
from guagua_py.wire import Json
from nn.data.read.formats import READERS, declared_reader, reader_of
from nn.data.read.reader import CellType, Reader
from nn.data.read.source import TableSnapshot
from nn.data.read.table import DeclaredColumn

EXPORT_ADVICE = "In Spark, copy its rows to plain Parquet, and read the copy."


@dataclass(frozen=True)
class TableFiles:
    files: list[InputFile]
    snapshot: TableSnapshot | None = None
    columns: dict[DeclaredColumn, CellType] = field(default_factory=dict)
    """These are the columns that the table declares, which count instead of those of its files."""
    text_options: Json = field(default_factory=dict)
    """A text table of the catalog is read with these values in place of the `InputOptions`."""
    text_types: dict[str, CellType] = field(default_factory=dict)
    """These are the types that such a table declares."""

    @property
    def strings(self) -> list[str]:
        """Returns the columns that the table declares as text, partition columns included."""
        types = self.text_types | {column.name: kind for column, kind in self.columns.items()}
        return [name for name, kind in types.items() if kind is CellType.TEXT]

    @property
    def paths(self) -> list[str]:
        """Returns the paths of the files that are not empty."""
        return [file.path for file in self.files if file.size]

    def reader(self, storage: Storage) -> Reader:
        if self.text_options:
            return READERS["text"]
        return (declared_reader if self.columns else reader_of)(storage, self.paths[0])


def type_of_spark(declared: str | Json) -> CellType:
    """Classifies a type in Spark's JSON form of a schema, which Delta uses too."""
    if not isinstance(declared, str) or declared in ("binary", "variant"):
        return CellType.OTHER
    if declared.startswith(("byte", "short", "integer", "long", "float", "double", "decimal")):
        return CellType.NUMBER
    if declared.startswith(("date", "timestamp")):
        return CellType.TIME
    return CellType.BOOLEAN if declared == "boolean" else CellType.TEXT


def missing_extra(root: str, extra: str) -> InputError:
    return InputError(
        f'{root} needs the library for {extra.title()} tables. Run pip install ".[{extra}]".'
    )
