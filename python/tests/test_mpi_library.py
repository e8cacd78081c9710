"""How a released wheel finds an MPI. Each case needs a process that has loaded none."""

import sys
import sysconfig
from pathlib import Path

import pytest
from processes import mpiexec, run_all
from treecomm import _backends

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="wheels are released for Linux")

SCRIPT = """
from treecomm import Error, _mpi
try:
    print(_mpi.load_family())
except Error as error:
    print(error.code, error)
"""


def load(before="", **variables):
    unset = {"MPI_HOME": "", "PATH": "", "TREECOMM_MPI_LIBRARY": ""}
    return run_all([([sys.executable, "-c", before + SCRIPT], unset | variables)]).strip()


@pytest.fixture
def installed():
    """The prefix, library and family of the MPI that the other tests use."""
    launcher, *flags = mpiexec()
    prefix = Path(launcher).parents[1]
    family, name = ("mpich", "libmpi.so.12") if "-iface" in flags else ("openmpi", "libmpi.so.40")
    if not (prefix / "lib" / name).exists():
        pytest.skip("this MPI has its library elsewhere")
    return str(prefix), str(prefix / "lib" / name), family


def test_each_way_to_name_it(installed):
    prefix, library, family = installed
    assert load(TREECOMM_MPI_LIBRARY=library) == family
    assert load(MPI_HOME=prefix) == family
    assert load(PATH=f"{prefix}/bin") == family
    assert load(f"import sys; sys.prefix = {prefix!r}") == family


def test_debians_folder(installed, tmp_path):
    _, library, family = installed
    folder = tmp_path / "lib" / sysconfig.get_config_var("MULTIARCH")
    folder.parent.mkdir()
    folder.symlink_to(Path(library).parent)
    assert load(MPI_HOME=str(tmp_path)) == family


def test_no_other_takes_the_place_of_a_mistyped_home(installed, tmp_path):
    refusal = load(MPI_HOME=str(tmp_path), PATH=f"{installed[0]}/bin")
    assert refusal.startswith("UNAVAILABLE no MPI could be loaded") and str(tmp_path) in refusal


def test_one_that_is_loaded_comes_first(installed):
    _, library, family = installed
    assert load(f"import ctypes; ctypes.CDLL({library!r})", TREECOMM_MPI_LIBRARY="none") == family


def test_the_launcher_rules_out_the_other_family(installed):
    prefix, _, family = installed
    other = "OMPI_COMM_WORLD_SIZE" if family == "mpich" else "MPI_LOCALNRANKS"
    assert load(MPI_HOME=prefix, **{other: "2"}) != family


def test_a_library_that_is_missing_or_no_mpi(tmp_path):
    missing = load(TREECOMM_MPI_LIBRARY=str(tmp_path / "libmpi.so"))
    assert missing.startswith("UNAVAILABLE no MPI could be loaded") and str(tmp_path) in missing
    assert "neither MPICH nor Open MPI" in load(TREECOMM_MPI_LIBRARY="libm.so.6")


@pytest.mark.parametrize("size", ["2", "1", ""])
def test_under_a_launcher_that_is_not_its_own(installed, size):
    _, library, _ = installed
    script = """
import treecomm
try:
    print("ranks:", treecomm.from_mpi().size)
except treecomm.Error as error:
    print(error)
"""
    variables = {"WORLD_SIZE": size, "TREECOMM_MPI_LIBRARY": library}
    output = run_all([([sys.executable, "-c", script], variables)])
    if size == "2":
        assert "WORLD_SIZE is 2, but MPI sees one process" in output
        assert (library if _backends._chooses_mpi() else "was built with") in output
    else:
        assert "ranks: 1" in output
