"""Spark MLlib's perceptron on two cores with OpenBLAS. It prints its passes over the rows."""

import os
import sys
from pathlib import Path

from pyspark.ml.classification import MultilayerPerceptronClassifier
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

FEATURES, HIDDEN = 100, 50
JAVA_FLAGS = "-Ddev.ludovic.netlib.blas.nativeLib=libopenblas.so.0 -XX:+UseParallelGC -Xms6g"


def require_openblas(spark: SparkSession) -> None:
    """Without it MLlib only logs a warning, and goes on more slowly in Java."""
    blas = getattr(getattr(spark.sparkContext._jvm.org.apache.spark.ml.linalg, "BLAS$"), "MODULE$")
    chosen = blas.nativeBLAS().getClass().getSimpleName()
    libraries = Path(f"/proc/{spark.sparkContext._gateway.proc.pid}/maps").read_text()
    if chosen != "JNIBLAS" or "libopenblas" not in libraries:
        raise SystemExit(
            f"Spark uses {chosen} and not OpenBLAS. Run `apt install libopenblas0`, "
            "or add the folder of libopenblas.so.0 to LD_LIBRARY_PATH."
        )


def main(path: str, output: str, iterations: int, block: int) -> None:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.driver.extraJavaOptions": JAVA_FLAGS,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.files.maxPartitionBytes": "64g",  # So that each core gets one partition.
        "spark.sql.codegen.maxFields": 2 * FEATURES,
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    require_openblas(spark)
    names = [f"x{column}" for column in range(FEATURES)]
    schema = ", ".join(f"{name} double" for name in ("label", *names))
    rows = VectorAssembler(inputCols=names, outputCol="features").transform(
        spark.read.csv(path, schema, sep="|")
    )
    perceptron = MultilayerPerceptronClassifier(
        layers=[FEATURES, HIDDEN, 2], maxIter=iterations, blockSize=block, tol=1e-30, seed=0
    )
    model = perceptron.fit(rows)  # It caches the parsed rows itself, in blocks.
    print(len(spark.sparkContext.statusTracker().getJobIdsForGroup()))
    model.write().overwrite().save(output)
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
