"""The promises that a simulated job can break."""

from enum import Enum


class Violation(Enum):
    OTHER_MODEL = "the model is not the fault-free one"
    OTHER_RESULT = "an iteration's result is not the fault-free one"
    APPLIED_TWICE = "a worker's result was applied twice"
    WRONG_BASE = "a worker's result answers weights that the master does not expect"
    LOST_PROGRESS = "the job resumed before an iteration that was saved"
    STALL = "the job makes no progress"
    NEEDLESS_FAILURE = "the job failed although it could have gone on"
    UNREPORTED_BLOCK = "a blocked port outlasted recovery.timeout"
    WRONG_FILES = "the job left a file, or replaced a later job's"
    LEFTOVER_ZNODES = "the job left znodes"


class ViolationError(AssertionError):
    def __init__(self, violation, detail=""):
        super().__init__(violation, detail)
        self.violation = violation


def require(condition, violation, detail=""):
    if not condition:
        raise ViolationError(violation, detail)
