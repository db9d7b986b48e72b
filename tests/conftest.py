import os

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from makers import chest, nifti

import medquorum
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.workflows.cards import Made

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Parallel workers share it, so that the one slow model is trained once.
        base = tmp_path_factory.getbasetemp()
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "home"
        folder.mkdir(exist_ok=True)
        patch.setenv("MEDQUORUM_HOME", str(folder))
        yield folder


@pytest.fixture
def new_home(tmp_path, monkeypatch):
    """Call it to become another site, with its own key and records."""

    def move(name="home"):
        monkeypatch.setenv("MEDQUORUM_HOME", str(tmp_path / name))
        return tmp_path / name

    return move


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"), 80, Scanner(), seed=100)


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("outside"), 24, Scanner((220, 200), 1.2), seed=101)


@pytest.fixture(scope="session")
def trained(shared_home, site):
    """The default recipe, trained long enough to be good on phantoms."""
    output = shared_home.with_name("trained") / "site.mqm"
    with FileLock(shared_home.with_name("trained.lock")):
        if not output.exists():
            medquorum.train(site, output, steps=150, modality="us", credits=["Phantoms"])
    info = medquorum.describe(output)
    return Made(output, info.id, info.card, [])


@pytest.fixture
def small_batches(monkeypatch):
    """A step of the paper's U-Net takes seconds for each picture."""
    monkeypatch.setattr("medquorum.training.recipes.paper.PaperRecipe.batch", 2)


@pytest.fixture
def small_input(monkeypatch):
    monkeypatch.setattr("medquorum.training.recipes.quick._SIZE", 96)


@pytest.fixture(scope="session")
def chests(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chests")
    for seed in range(8):
        voxels, labels = chest(seed)
        nifti(folder / "images" / f"c{seed}.nii.gz", voxels)
        nifti(folder / "masks" / f"c{seed}.nii.gz", labels)
    return folder


@pytest.fixture(scope="session")
def threshold_model(shared_home, chests, tmp_path_factory):
    output = tmp_path_factory.mktemp("threshold") / "threshold.mqm"
    return medquorum.train(chests, output, recipe="threshold")


@pytest.fixture(scope="session")
def lung_model(shared_home, chests, tmp_path_factory):
    output = tmp_path_factory.mktemp("lungs") / "lungs.mqm"
    return medquorum.train(chests, output, recipe="quick", steps=120, label_map="1=right,2=left")
