"""scikit-learn's MLP on letter, as a whole process: imports, the file, training and the model."""

import sys
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

EPOCHS, BATCH, RATE = 12, 256, 0.01


def main(path: str, output: str, *hidden: str) -> None:
    # NumPy reads this file in less time than pandas takes to import.
    table = np.loadtxt(path, np.float32, delimiter=",", converters={0: ord})
    mlp = MLPClassifier(
        list(map(int, hidden)),
        batch_size=BATCH,
        learning_rate_init=RATE,
        max_iter=EPOCHS,
        random_state=0,
    )
    warnings.simplefilter("ignore", ConvergenceWarning)
    model = make_pipeline(StandardScaler(), mlp).fit(table[:, 1:], table[:, 0].astype(int))
    scaler, layers = model[0], zip(mlp.coefs_, mlp.intercepts_, strict=True)
    np.savez(output, *map(np.vstack, layers), mean=scaler.mean_, scale=scaler.scale_)


if __name__ == "__main__":
    main(*sys.argv[1:])
