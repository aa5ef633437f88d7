"""What `inspect` makes of a job's znodes, whether we run the job or Java does."""

import math
from dataclasses import replace

from guagua_py.api import Step
from guagua_py.config import Settings, read_options
from guagua_py.coordination.admin import JobView
from guagua_py.coordination.protocol.files import JobFiles
from guagua_py.coordination.protocol.lease import DONE, FAILURE
from guagua_py.coordination.protocol.roster import live_workers
from guagua_py.coordination.protocol.snapshots import Pointer, read_saved
from guagua_py.errors import InputError
from guagua_py.storage import Storage
from guagua_py.wire import SERIALIZERS, Arrays, Json, parsing, unpack
from nn.model.model import Model
from nn.params import NNParams
from nn.training.java_preset import model_of_java_master
from nn.training.job.messages import group_of
from nn.training.job.outcome import model_so_far
from nn.training.job.state import LossHistory
from nn.training.spec.inputs import Inputs
from nn.training.spec.options import NetworkOptions

_MAGICS = {b"\x1f\x8b": "gzip", b"BZ": "bzip2"}


def _last_step(view: JobView) -> Step[NNParams] | None:
    if view.result is None:
        return None
    with parsing(f"The master's znode of iteration {view.iteration} is damaged"):
        figures, state = unpack(view.state) if view.state else (Json(), Arrays())
        if Pointer.within(view.result):  # The weights are in the commit file.
            errors = {name: figures[name] for name in ("train_error", "test_error")}
            return Step(NNParams(**errors), state, view.constants, figures)
        # Java stores no word of its serializer, but plain bytes start with 0 or 1.
        serializer = SERIALIZERS[_MAGICS.get(view.result[:2], "plain")]
        return Step(
            NNParams.from_bytes(serializer.decode(view.result)), state, view.constants, figures
        )


def job_status(view: JobView) -> Json:
    step = _last_step(view)
    result, figures = (step.result, step.figures) if step else (NNParams(), {})
    count = view.job_plan.settings["worker.number"] if view.job_plan else 0
    workers = sorted({*view.known, *range(1, count + 1)})
    if view.roster:
        workers = sorted({*view.roster, *live_workers(view.leases)})

    def worker_state(number: int) -> str:
        if view.roster and number not in view.roster:
            return "standby"
        if number in view.reported:
            return "reported"
        has_leases = view.job_plan or view.is_foreign
        return "computing" if f"worker-{number}" in view.leases or not has_leases else "absent"

    masters = view.leases.get("master", [])
    return {
        "state": _job_state(view),
        "iteration": view.iteration,
        "iterations": figures.get("iterations"),
        "train_error": _finite(result.train_error) if view.iteration > 1 else None,
        "test_error": _finite(result.test_error) if view.iteration > 1 else None,
        "best_iteration": figures.get("best_iteration"),
        "weights": figures.get("weights", result.weights.size),
        "lanes": figures.get("lanes"),
        "transport": "direct" if Pointer.within(view.result) else "zookeeper",
        "updater": figures.get("updater"),
        "history": LossHistory(**group_of("history", step.state)).to_json() if step else [],
        "master": min(masters, key=lambda name: name[-10:], default=None),
        "standbys": max(0, len(masters) - 1),
        "workers": workers,
        "worker_states": {number: worker_state(number) for number in workers},
    }


def _job_state(view: JobView) -> str:
    if DONE in view.signals:
        return "done"
    if FAILURE in view.signals:
        return "failed"
    return "running" if view.leases else "unattended"


def job_inputs(view: JobView) -> list[str]:
    """Returns the paths of the files that the job's model is made from."""
    if not view.job_plan:
        return []
    with parsing("The job's znodes are damaged"):
        sources = Inputs.from_plan(view.job_plan.plan).sources.values()
        paths = [file.path for source in sources for file in source.files]
        return [*paths, *filter(None, [view.job_plan.settings.get("nn.init.model")])]


def job_model(view: JobView, settings: Settings) -> Model:
    """Returns the job's best model so far."""
    if view.job_plan and Pointer.within(view.result):
        files = JobFiles(view.job_plan.output, settings["app.id"])
        if not (saved := read_saved(files, Storage(settings))):
            raise InputError(f"Cannot read {files.commit}-*: there is no such file.")
        snapshot = max(saved.values(), key=lambda one: one.iteration)
        view = replace(view, result=snapshot.result, state=snapshot.state)
    step = _last_step(view)
    if step is None:
        raise InputError("The job has published no weights yet.")
    if view.job_plan and view.constants:
        with parsing("The job's znodes are damaged"):
            return model_so_far(view.job_plan.settings, Inputs.from_plan(view.job_plan.plan), step)
    return model_of_java_master(step.result.weights, read_options(NetworkOptions, settings))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
