import pytest
import torch
from hypothesis import settings as hypothesis_settings

import kanpnp as kp
from kanpnp.estimation.estimate import estimate_parameters
from kanpnp.operators.observations import prepare_observations
from kanpnp.problems import build_problem
from kanpnp.settings import EFFORTS, choose_settings

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def photo():
    return kp.sample_image()[..., 48:176, 64:192]


@pytest.fixture
def minimal_effort(monkeypatch):
    """Reduce effort="normal" to a few steps, for tests that do not measure quality."""
    minimal = kp.Settings(
        rounds=(3, 3), admm_steps=6, certified_steps=3, early_admm_steps=2, regression_steps=2
    )
    monkeypatch.setitem(EFFORTS, "normal", minimal)


@pytest.fixture
def simulate_problem():
    """A function that returns the (problem, settings) of `restore` for y = op.A(image)."""

    def build_problem_and_settings(image, op, effort):
        (observation,) = prepare_observations(op.A(image), op, noise=0.02, clip=True)
        parameters, settings = (
            estimate_parameters(observation),
            choose_settings(effort, observation),
        )
        return build_problem(observation, parameters, settings, torch.device("cpu")), settings

    return build_problem_and_settings
