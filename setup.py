"""The C kernel and the loaders' loops. Without a compiler, the package runs on NumPy."""

from pathlib import Path

from setuptools import Extension, setup


def extension(name: str, sources: Path) -> Extension:
    return Extension(
        name,
        sources=sorted(map(str, sources.glob("*.c"))),
        depends=sorted(map(str, sources.glob("*.h"))),
        extra_compile_args=["-O3", "-g0", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno"],
        libraries=["m"],
        optional=True,
    )


setup(
    ext_modules=[
        extension("nn.kernels._fused", Path("nn/kernels/c")),
        extension("nn.data._loops", Path("nn/data/c")),
    ]
)
