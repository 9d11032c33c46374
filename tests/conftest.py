import signal

import pytest
from hypothesis import HealthCheck, settings

from fastreg.linear import shared

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile("quick")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored


@pytest.fixture(scope="module", params=[shared.SETUP_COST, 0], ids=["as in use", "projected"])
def both_routes(request):
    """A small batch on a shared design is fitted fit by fit. This also sends it the way that a large one goes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared, "SETUP_COST", request.param)
        yield
