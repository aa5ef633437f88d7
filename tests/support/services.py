"""Outside CI a test that lacks a program is skipped, and the summary says what to install."""

import os
import shutil

import pytest

LEFT_OUT = set()


def unavailable(remedy):
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {remedy}")
    LEFT_OUT.add(remedy)
    pytest.skip(f"needs {remedy}")


def require(program, remedy):
    return shutil.which(program) or unavailable(remedy)
