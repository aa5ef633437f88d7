"""scikit-learn's MLP on letter, as a whole process: imports, the file, training and the model."""

import sys
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

# Epochs and their rate. A last, slow epoch halves the epochs that a constant rate needs.
STAGES, BATCH = ((5, 0.02), (1, 0.003)), 512


def main(path: str, output: str, *hidden: str) -> None:
    # NumPy reads this file in less time than pandas takes to import.
    table = np.loadtxt(path, np.float32, delimiter=",", converters={0: ord})
    scaler = StandardScaler()
    inputs, labels = scaler.fit_transform(table[:, 1:]), table[:, 0].astype(int)
    mlp = MLPClassifier(list(map(int, hidden)), batch_size=BATCH, random_state=0, warm_start=True)
    warnings.simplefilter("ignore", ConvergenceWarning)
    for epochs, rate in STAGES:
        mlp.set_params(max_iter=epochs, learning_rate_init=rate).fit(inputs, labels)
    layers = zip(mlp.coefs_, mlp.intercepts_, strict=True)
    np.savez(output, *map(np.vstack, layers), mean=scaler.mean_, scale=scaler.scale_)


if __name__ == "__main__":
    main(*sys.argv[1:])
