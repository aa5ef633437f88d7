"""Other people's engines, which score what we export."""

import subprocess
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import onnx

from guagua_py.launch.private_zookeeper import resolve_jars
from nn.formats.onnx import onnxruntime  # This import switches its telemetry off.
from tests.support.services import require, unavailable

PMML_ENGINES = ("jpmml", "pmml4s")
JPMML = "org.jpmml:pmml-evaluator-metro:1.7.7"
ENCOG = "org.encog:encog-core:3.4"


def run_java(artifact, program, *arguments, more_jars=()):
    for tool in ("javac", "mvn"):
        require(tool, "a Java 17 JDK and Maven (for the PMML engines and Encog)")
    source = Path(__file__).parent / "java" / f"{program}.java"
    jars = ":".join(f"{folder}/*" for folder in (resolve_jars([artifact]), *more_jars))
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", jars, source]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_pmml(folder, cases):
    """Takes a document and rows by name. Gives columns of text by engine and name."""
    for name, (content, rows) in cases.items():
        lines = [list(rows[0]), *(row.values() for row in rows)]
        cells = (["-" if x is None else str(x).encode().hex() for x in line] for line in lines)
        (folder / f"{name}.pmml").write_bytes(content)
        (folder / f"{name}.rows").write_text("\n".join(map(",".join, cells)))
    # PMML4S's makers ship its jars in this package.
    pmml4s = Path((find_spec("pypmml") or unavailable("pypmml from PyPI")).origin).parent / "jars"
    run_java(JPMML, "ScorePmml", *(folder / name for name in cases), more_jars=[pmml4s])
    results = {}
    for engine, name in product(PMML_ENGINES, cases):
        lines = (folder / f"{name}.{engine}").read_text().splitlines()
        cells = ([bytes.fromhex(x).decode() for x in line.split(",")] for line in lines)
        results[engine, name] = {column[0]: column[1:] for column in zip(*cells, strict=True)}
    return results


def run_onnx(content, rows):
    """As the manual says: a missing number is NaN, and a missing category the empty text."""
    onnx.checker.check_model(onnx.load_from_string(content), full_check=True)
    session, feed = onnxruntime.InferenceSession(content), {}
    for one in session.get_inputs():
        cells = [row[one.name] for row in rows]
        if one.type == "tensor(string)":
            feed[one.name] = np.array([cell or "" for cell in cells], object)
        else:
            kind = np.float32 if one.type == "tensor(float)" else np.float64
            feed[one.name] = np.array([None if x in ("", "?") else x for x in cells], kind)
    names = [one.name for one in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))
