import pytest

from sorl_data.workspace import Workspace
from tests.formats import samples


@pytest.fixture
def folder(name, tmp_path):
    """The sample called `name`, unpacked."""
    samples.unpack(name, tmp_path / name)
    return tmp_path / name


@pytest.fixture
def workspace(name, folder, request):
    if samples.is_in_bucket(name):
        return Workspace.open(
            samples.restore(folder / "objects", request.getfixturevalue("bucket"))
        )
    return Workspace.open(folder / "workspace")
