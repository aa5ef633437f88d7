"""The C kernel. It is optional: without a compiler the package runs on NumPy."""

from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("nn/kernels/c")

setup(
    ext_modules=[
        Extension(
            "nn.kernels._fused",
            sources=sorted(map(str, SOURCES.glob("*.c"))),
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=[
                "-O3",
                "-g0",
                "-std=gnu11",
                "-ffp-contract=fast",
                "-fno-math-errno",
            ],
            libraries=["m"],
            optional=True,
        )
    ]
)
