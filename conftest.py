import os

import pytest
import torch

import torchstruct as ts

if "PYTEST_XDIST_WORKER" in os.environ:  # Each core already has a process.
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update({name: getattr(ts, name) for name in ts.__all__}, torch=torch)
