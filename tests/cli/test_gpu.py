"""`--device` and `--backend`, on the doubles of NVIDIA's libraries."""

import json
import re

import pytest

from support.commands import ROOT, run


@pytest.fixture
def doubles(build):
    return {"LD_LIBRARY_PATH": build / "doubles"}


@pytest.mark.parametrize(("backend", "puts"), [("nccl", False), ("nvshmem", True)])
@pytest.mark.parametrize("memory", ["malloc", "symmetric"])
def test_bench_checks_every_operation(doubles, backend, puts, memory):
    options = ["--backend", backend, "--memory", memory, "--sizes", "8,256K", "--iterations", 1, "--json"]
    report = json.loads(run("coterie", "bench", *options, variables=doubles).stdout)
    assert report["backend"] == backend
    operations = {row["operation"] for row in report["results"]}
    assert {"all_reduce", "send_recv"} <= operations
    assert ("put_signal" in operations) == puts


def test_info_says_what_was_found(doubles):
    output = run("coterie", "info", variables=doubles).stdout
    for words in ["sees 16 GPUs", "libnccl.so.2 is version 2.28.9", "libnvshmem_host.so.3 is version 3.5.19"]:
        assert words in output


def test_a_missing_gpu_is_explained():
    hidden = {"CUDA_VISIBLE_DEVICES": "-1"}
    assert re.search(r"device cuda\W+unavailable", run("coterie", "info", variables=hidden).stdout)
    result = run(
        "coterie", "hlo", "run", ROOT / "examples/ring.hlo", "--device", "cuda", status=1, variables=hidden
    )
    assert re.search(r"--device cuda: .*(libcuda.so.1|CUDA_ERROR)", result.stderr)
    assert "neither host nor cuda" in run("coterie", "bench", "--device", "tpu", status=2).stderr
