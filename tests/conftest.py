import gc

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import QUICK, SEED

import gnnpolicy

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_finish():
    # The imports leave a million objects, which every full garbage collection would scan again.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(SEED)


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """A finished run that tests may read, but not change."""
    out = tmp_path_factory.mktemp("small") / "run"
    return gnnpolicy.train("centipede-4", steps=400, out=out, config=QUICK)
