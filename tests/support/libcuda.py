"""Builds the stand-in for the driver's library, which libcuda.c describes."""

from pathlib import Path

from support import elf


def install(gpurig, *gpus: str) -> None:
    """Gives one test's gpurig, and its jobs, a driver on which the live check's kernel runs."""
    source = Path(__file__).with_suffix(".c").read_text()
    folder = gpurig.home / "nvidia-lib"
    folder.mkdir(exist_ok=True)
    library = elf.library({"soname": "libcuda.so.1", "code": source})
    (folder / "libcuda.so.1").write_bytes(library.read_bytes())
    gpurig.env.update(LD_LIBRARY_PATH=str(folder), STAND_IN_GPUS=",".join(gpus))
