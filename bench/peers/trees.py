"""CatBoost or LightGBM at its defaults. It trains, and saves the test rows' outputs.

As we do, it holds a tenth of the rows out and stops early on them. It prints its CPU seconds,
from the import of its library on, since a modeller has the rows in pandas already.
"""

import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd


def prepared(rows: pd.DataFrame) -> pd.DataFrame:
    """Neither takes a time, so it becomes the three numbers that a modeller would derive."""
    columns = {}
    for name, column in rows.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            parts = column.astype("int64"), column.dt.day_of_week, column.dt.hour
            columns |= {f"{name}_{number}": part for number, part in enumerate(parts)}
        elif pd.api.types.is_numeric_dtype(column):
            columns[name] = column
        else:
            columns[name] = column.fillna("?").astype(str).astype("category")
    return pd.DataFrame(columns)


def main(name: str, folder: Path, output: str, threads: int) -> None:
    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    start = time.process_time()
    inputs, labels = prepared(pd.concat([train, test]).drop(columns="y")), train["y"]
    known, is_held = inputs[: len(train)], np.arange(len(train)) % 10 == 9
    rows, held = (known[~is_held], labels[~is_held]), [(known[is_held], labels[is_held])]
    library, is_amount = import_module(name), labels.dtype.kind == "f"
    kind = "Regressor" if is_amount else "Classifier"
    if name == "catboost":
        categories = list(inputs.select_dtypes("category"))
        model = getattr(library, f"CatBoost{kind}")(
            thread_count=threads, verbose=False, allow_writing_files=False, cat_features=categories
        ).fit(*rows, eval_set=held, early_stopping_rounds=100)
    else:
        model = getattr(library, f"LGBM{kind}")(n_estimators=2000, n_jobs=threads, verbose=-1)
        model.fit(*rows, eval_set=held, callbacks=[library.early_stopping(50, verbose=False)])
    np.save(output, (model.predict if is_amount else model.predict_proba)(inputs[len(train) :]))
    print(time.process_time() - start)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
