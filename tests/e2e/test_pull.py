"""`pull` writes only inside its folder, and never over a person's own work."""

import json
import struct

import pytest
import xxhash

from support.jobs import Job, files_in
from support.runner import wait_until


def finished(gpurig, script):
    job = Job(gpurig, "--", "sh", "-c", script)
    job.wait_for("succeeded")
    wait_until(lambda: not gpurig.pids())
    return job


def test_only_takes_patterns_and_leaves_the_folder(gpurig):
    job = finished(gpurig, "mkdir -p plots/x ckpt; touch a.png plots/x/b.png plots/c ckpt/d")
    gpurig("pull", job.id, "--only", "*.png", "--out", "../png")
    assert sorted(files_in(gpurig.cwd / "../png")) == ["a.png", "plots/x/b.png"]
    gpurig("pull", job.id, "--only", "ckpt", "--only", "plots/c", "--out", "../two")
    assert sorted(files_in(gpurig.cwd / "../two")) == ["ckpt/d", "plots/c"]
    assert "matches --only" in gpurig("pull", job.id, "--only", "*.pt", check=1).stderr
    assert job.workdir.exists()
    assert "not been pulled" in gpurig("rm", job.id, check=1).stderr


def test_edits_are_kept_and_earlier_results_replaced(gpurig):
    out = gpurig.cwd / "../out"
    gpurig("run", "--out", out, "--", "sh", "-c", "echo 1 >edited; echo 1 >untouched")
    (out / "edited").write_text("2\n")
    (out / "own").write_text("mine\n")
    job = finished(gpurig, "for name in edited untouched own; do echo 3 >$name; done")
    for _ in range(2):
        assert "kept your own" in gpurig("pull", job.id, "--out", out).stderr
        assert files_in(out) == {
            "edited": "2\n",
            f"edited.from-{job.id}": "3\n",
            "own": "mine\n",
            f"own.from-{job.id}": "3\n",
            "untouched": "3\n",
        }


def test_links_neither_leave_the_folder_nor_are_followed(gpurig, tmp_path):
    job = finished(gpurig, "mkdir d; echo x >d/f; ln -s d/f in; ln -s /etc abs; ln -s in/../.. up")
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    assert gpurig("pull", job.id, "--out", out).stderr.count("points outside") == 2
    assert sorted(path.name for path in out.iterdir()) == ["d", "in"]

    elsewhere.mkdir()
    (tmp_path / "trap").mkdir()
    (tmp_path / "trap/d").symlink_to(elsewhere)
    assert "is not a folder" in gpurig("pull", job.id, "--out", tmp_path / "trap", check=1).stderr
    assert not list(elsewhere.iterdir())


def forge(job, *entries, version=1):
    """Makes the job's snapshot a manifest of empty files and (path, target) links."""
    manifest = b"gpurig-manifest\0" + bytes([version])
    for entry in entries:
        if isinstance(entry, tuple):
            manifest += b"l%s\0\0\0%s\0" % (entry[0].encode(), entry[1].encode())
        else:
            manifest += b"f%s\0" % entry.encode() + struct.pack("<H44x", 0o6755)
    name = xxhash.xxh3_128_hexdigest(manifest)
    (job.store / "objects" / name).write_bytes(manifest)
    record = job.record()
    record["snapshots"][0]["tree"] = name
    (job.store / "record.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    "entries",
    [
        ["../escaped"],
        ["a/../../escaped"],
        ["{tmp}/escaped"],
        [("a", ".."), "a/escaped"],
        [("a", "{tmp}"), "a/escaped"],
        [("a", "."), ("a/b", ".."), "a/b/escaped"],
        [("a", "../escaped"), "a"],
    ],
)
def test_nothing_from_a_store_can_write_outside(gpurig, tmp_path, entries):
    job = finished(gpurig, "true")

    def filled(entry):
        return tuple(map(filled, entry)) if isinstance(entry, tuple) else entry.format(tmp=tmp_path)

    forge(job, *map(filled, entries))
    done = gpurig("pull", job.id, "--out", tmp_path / "out", check=None)
    assert done.returncode in (0, 1)
    assert not (tmp_path / "escaped").exists()
    assert "not inside" in done.stderr or "left out" in done.stderr or "damaged" in done.stderr


def test_modes_are_tamed_and_newer_manifests_refused(gpurig, tmp_path):
    job = finished(gpurig, "true")
    forge(job, "tool")
    gpurig("pull", job.id, "--out", tmp_path / "out")
    assert (tmp_path / "out/tool").stat().st_mode & 0o7100 == 0o100
    forge(job, "tool", version=99)
    assert "upgrade" in gpurig("pull", job.id, check=1).stderr


def test_a_full_disk_at_home_loses_nothing(gpurig, mount_disk, tmp_path):
    job = finished(gpurig, "head -c 3000000 /dev/urandom >model")
    disk = mount_disk(tmp_path / "small", 16)
    disk.fill(100_000)
    said = gpurig("pull", job.id, "--out", disk.path / "out", check=1).stderr
    assert said.count("gpurig:") == 1 and "no space left" in said and "safe in the store" in said
    assert not list((disk.path / "out").iterdir())
    disk.free()
    assert gpurig.json("pull", job.id, "--out", disk.path / "out")["bytes"] == 3_000_000
