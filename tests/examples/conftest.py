import runpy
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def example(request, tmp_path_factory):
    """The variables of the script that the test module is named after, on its second run."""
    name = request.path.stem.removeprefix("test_")
    matplotlib.use("agg")
    with chdir(tmp_path_factory.mktemp(name)):
        for _ in range(2):
            variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
            plt.close("all")
        assert plt.imread(f"{name}.png").std() > 0.1, "the figure is blank"
        yield SimpleNamespace(**variables)
