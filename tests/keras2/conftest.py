import zipfile

import pytest

from tests.helpers import RECORDINGS


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Holds a folder of files for each version of Keras 2. See `record_keras2.py`."""
    folder = tmp_path_factory.mktemp("keras2")
    zipfile.ZipFile(RECORDINGS / "keras2.zip").extractall(folder)
    return folder
