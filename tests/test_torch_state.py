"""`restore` sets torch's global flags for its own code, and not for the user's."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import kanpnp as kp
from kanpnp.utils.torch_state import use_caller_state, use_deterministic_mode

CUDNN, MATMUL = torch.backends.cudnn, torch.backends.cuda.matmul
SETTINGS = kp.Settings((2,), 2, regression_steps=0)


@pytest.fixture(params=["highest", "medium"])
def matmul_precision(request):
    torch.set_float32_matmul_precision(request.param)
    yield request.param
    torch.set_float32_matmul_precision("highest")


def read_legacy_flags():
    with CUDNN.flags(enabled=True):
        pass
    return CUDNN.allow_tf32, MATMUL.allow_tf32, torch.get_float32_matmul_precision()


def read_precisions():
    return [b.fp32_precision for b in (CUDNN.conv, MATMUL, torch.backends.mkldnn.matmul)]


@pytest.mark.usefixtures("matmul_precision")
def test_cuda_flags_are_set_suspended_and_restored():
    precisions, flags = read_precisions(), read_legacy_flags()
    with use_deterministic_mode(torch.device("cuda")):
        with use_caller_state():
            assert (read_precisions(), read_legacy_flags()) == (precisions, flags)
        assert read_precisions() == ["ieee"] * 3
        assert CUDNN.deterministic
    assert (read_precisions(), read_legacy_flags()) == (precisions, flags)
    assert not CUDNN.deterministic


@pytest.mark.usefixtures("matmul_precision")
@pytest.mark.parametrize("kind", ["denoiser", "operator", "subclass"])
def test_user_code_can_use_legacy_flags(kind, photo, device):
    expected, observed = read_legacy_flags(), set()

    def record_flags(x, sigma=None):
        observed.add(read_legacy_flags())
        return x

    class Subclass(kp.Denoising):
        def A(self, x):
            return record_flags(x)

    op, prior = {
        "denoiser": (kp.Denoising(), record_flags),
        "operator": (SimpleNamespace(A=record_flags, A_adjoint=record_flags), "none"),
        "subclass": (Subclass(), "none"),
    }[kind]
    kp.restore(photo[..., :24, :24], op, prior=prior, effort=SETTINGS, noise=0.1, device=device)
    assert observed == {expected}


@pytest.mark.slow
def test_backends_still_inherit_precision_afterwards():
    """In a new process, since torch has no public way to unset a backend's precision."""
    code = """
import torch
from kanpnp.utils.torch_state import use_caller_state, use_deterministic_mode
def read_precisions():
    with torch.backends.flags(fp32_precision="ieee"):
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision
expected = read_precisions()
with use_deterministic_mode(torch.device("cuda")), use_caller_state():
    pass
assert read_precisions() == expected
"""
    subprocess.run([sys.executable, "-c", code], check=True)
