import pytest
import torch


@pytest.fixture(autouse=True)
def _in_double_and_seeded():
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
