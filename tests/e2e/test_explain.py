"""The verb `explain`. What it knows, and its reading of odd logs, is in unit/test_explain.c."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest

from support import machines

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
SMI_FAILED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
NO_NVML = "UserWarning: Can't initialize NVML\n"


def ids(result):
    return [cause["id"] for cause in result["causes"]]


def test_a_file_and_a_pipe_give_the_cause_its_line_and_status_1(gpurig):
    log = f"epoch 1\n[rank0]: {OUT_OF_MEMORY}\nbye"
    (gpurig.cwd / "train.log").write_text(log)
    result = gpurig.json("explain", "train.log", check=1)
    (cause,) = result["causes"]
    assert (cause["id"], cause["certainty"]) == ("gpu-out-of-memory", "likely")
    assert (cause["line"], cause["line_number"], result["lines"]) == (OUT_OF_MEMORY, 2, 3)
    assert "gpurig top --once" in cause["fix"]
    assert gpurig.json("explain", input=log, check=1) == result
    assert gpurig.json("explain", "-", input=log, check=1) == result


def test_the_text_names_cause_line_and_cure(gpurig):
    out = gpurig("explain", input=OUT_OF_MEMORY, check=1).stdout
    assert out.startswith("gpu-out-of-memory (likely)\n  the GPU ran out of memory when asked")
    assert f"\n  line 1: {OUT_OF_MEMORY}\n" in out
    assert "\n    gpurig top --once\n" in out
    assert "settle" not in out


def test_a_message_with_several_causes_says_so(gpurig):
    out = gpurig("explain", "--no-doctor", input=SMI_FAILED, check=1).stdout
    assert "kernel-module-missing (possible)" in out
    assert "secure-boot (possible)" in out
    assert out.count("NVIDIA-SMI has failed") == 1
    assert "does not settle it" in out


def test_nothing_known_is_said_and_is_no_failure(gpurig):
    assert "No known cause in this log (2 lines)" in gpurig("explain", input="a\nb\n").stdout
    assert "2>&1" in gpurig("explain", input="").stdout
    assert gpurig.json("explain", input="ValueError: no\n")["causes"] == []


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["absent.log"], "no such file"),
        (["."], "is a directory"),
        (["CUDA out of memory"], "pipe it in"),
        (["old.log.gz"], "zcat"),
        (["--root", "absent"], "absent"),
        (["--root", ".", "--no-doctor"], "leave"),
    ],
)
def test_a_wrong_call_is_not_taken_for_a_cause(gpurig, args, words):
    (gpurig.cwd / "old.log.gz").write_bytes(gzip.compress(OUT_OF_MEMORY.encode()))
    result = gpurig("explain", *args, check=2)
    assert words in result.stderr
    assert result.stdout == ""


def test_a_log_cannot_steer_the_terminal_or_enter_a_command(gpurig):
    log = b"\xff\xc2\x9b2J /x/$(id)/lib/python3.11/site-packages/a `id`libcudnn.so: cannot open "
    log += b"shared object file\x1b]52;c;eA==\x07\n"
    out = gpurig("explain", input=log, check=1).stdout
    assert "\\xff\\xc2\\x9b2J" in out
    assert "\x1b" not in out
    fixes = [
        line
        for cause in gpurig.json("explain", input=log, check=1)["causes"]
        for line in cause["fix"]
    ]
    assert any("'libcudnn.so*'" in line for line in fixes)
    assert not any("(id)" in line or "`id`" in line for line in fixes)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-8-sig"])
def test_windows_encodings(gpurig, encoding):
    result = gpurig.json("explain", input=f"{OUT_OF_MEMORY}\r\n".encode(encoding), check=1)
    assert result["causes"][0]["line"] == OUT_OF_MEMORY


def test_memory_does_not_grow_with_the_log(gpurig):
    def peak_kb():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    process = gpurig.spawn("explain", "--json", stdin=subprocess.PIPE)
    megabyte = "step 1 loss=0.25\n" * 30_000 + "x" * 490_000
    process.stdin.write(megabyte * 2)
    early = peak_kb()
    process.stdin.write(megabyte * 20)
    assert peak_kb() - early < 2000
    out, _ = process.communicate(OUT_OF_MEMORY)
    assert ids(json.loads(out)) == ["gpu-out-of-memory"]


def test_the_machine_decides_between_causes(gpurig, tmp_path):
    machine = machines.broken("driver-550-upgraded-not-rebooted")
    machine.write(tmp_path / "root")
    options = {"env": machine.env, "check": 1}

    alone = gpurig.json("explain", "--no-doctor", input=NO_NVML, **options)
    assert ids(alone)[:2] == ["container-cgroup-loss", "driver-library-mismatch"]

    (cause,) = gpurig.json("explain", "--root", tmp_path / "root", input=NO_NVML, **options)[
        "causes"
    ]
    assert (cause["id"], cause["certainty"]) == ("driver-library-mismatch", "confirmed")
    assert "550.107.02" in json.dumps(cause)
    assert "sudo reboot" in cause["fix"]

    other = gpurig.json("explain", "--root", tmp_path / "root", input=OUT_OF_MEMORY, **options)
    assert ids(other) == ["gpu-out-of-memory"]


def test_only_a_log_from_this_machine_is_judged_by_it(gpurig):
    def consulted(log):
        return gpurig.json("explain", input=log + SMI_FAILED, check=1)["doctor"]

    venv = gpurig.cwd / ".venv"
    subprocess.run(["python3", "-m", "venv", "--without-pip", venv], check=True)
    frame = '  File "{}/lib/python3.11/site-packages/torch/__init__.py", line 1\n'
    assert consulted(frame.format(venv))
    assert not consulted(frame.format("/home/elsewhere/env"))
    assert not consulted(frame.format(venv) + "GPU 0: GRID K520 (UUID: GPU-1)\n")


@pytest.mark.parametrize(
    ("case", "library", "cause"),
    [
        ("tf13-wants-cudnn6-has-51", "libcudnn.so.6", "soname-version-mismatch"),
        ("tf13-cuda8-off-the-path", "libcusolver.so.8.0", "library-not-on-loader-path"),
    ],
)
def test_the_machine_tells_why_a_library_is_missing(gpurig, tmp_path, case, library, cause):
    machine = machines.broken(case)
    machine.write(tmp_path / "root")
    log = f"ImportError: {library}: cannot open shared object file: No such file or directory\n"
    args = ["--root", tmp_path / "root", *machine.args]
    result = gpurig.json("explain", *args, input=log, env=machine.env, check=1)
    assert [(each["id"], each["certainty"]) for each in result["causes"]] == [(cause, "confirmed")]
