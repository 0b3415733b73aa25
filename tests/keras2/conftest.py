import pytest

from tests.keras2.recorded import unpacked


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Holds a folder of files for each version of Keras 2. See `record_keras2.py`."""
    return unpacked("keras2.zip", tmp_path_factory)
