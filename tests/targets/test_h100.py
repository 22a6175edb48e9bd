"""Training steps compile for an H100. Nothing runs, and no GPU is needed; only XLA's plugin for CUDA is."""

import os
import subprocess
import sys

import pytest

from benchmarks import gpu, h100
from benchmarks.launches import compiled
from benchmarks.paper import TASKS
from tests.compiler.harness import EXAMPLES

with_plugin = pytest.mark.skipif(h100.environment() is None, reason=h100.MISSING)

MODULE = """HloModule m

%inner (p: f32[2]) -> f32[2] {
  ROOT %n = f32[2]{0} negate(%p)
}

%turn (state: (s32[], f32[2])) -> (s32[], f32[2]) {
  %x = f32[2]{0} get-tuple-element(%state), index=1
  %y = f32[2]{0} fusion(%x), kind=kLoop, calls=%inner
  ROOT %next = (s32[], f32[2]{0}) tuple(%i, %y)
}

ENTRY %main (a: f32[2]) -> f32[2] {
  %a = f32[2]{0} parameter(0)
  %b = (f32[2]{0}, s8[4]{0}) custom-call(%a, %a), custom_call_target="__cublas$gemm"
  %c = f32[2]{0} copy(%a)
  %d = f32[1,2]{1,0} bitcast(%c)
  ROOT %w = (s32[], f32[2]{0}) while(%t), body=%turn, backend_config={"known_trip_count":{"n":"3"}}
}
"""


@pytest.fixture(autouse=True)
def in_the_repository(monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)


def test_launches_count_kernels_copies_and_each_turn_of_a_loop():
    assert h100.kernels(MODULE) == {"custom-call": 1, "copy": 1, "fusion": 3}


@pytest.mark.slow
@with_plugin
@pytest.mark.parametrize(
    "name", [path.stem for path in sorted(EXAMPLES.glob("*.emlp")) if path.stem != "robots"]
)
def test_every_example_s_training_step_compiles(name):
    cost = compiled("", task="example", name=name, measure="step")
    assert cost.launches > 0 and cost.flops > 0 and cost.all_bytes < 80e9


@pytest.mark.slow
@with_plugin
@pytest.mark.parametrize("task", TASKS)
def test_lowering_for_a_gpu_takes_the_form_with_few_launches(task):
    assert compiled("", task=task).launches <= 120


@pytest.mark.slow
def test_the_benchmark_for_gpus_says_when_there_is_none_and_can_be_rehearsed():
    def run(*args):
        command = [sys.executable, "-m", "benchmarks.gpu", *args]
        return subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"}
        )

    refused = run()
    assert refused.returncode == 1
    assert refused.stderr.strip().endswith(gpu.NO_GPU)  # the plugin for CUDA may log its own lines first
    rehearsed = run("--rehearse", "--only", "O(5)")
    assert rehearsed.returncode == 0 and "failed" not in rehearsed.stdout
    assert "rehearsal" in rehearsed.stdout and "mlp, batch last" in rehearsed.stdout
