import pytest
import torch

import torchstruct as ts


@pytest.fixture(autouse=True)
def _names_for_docstring_examples(doctest_namespace):
    doctest_namespace.update(vars(ts), torch=torch)
