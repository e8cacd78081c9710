"""Finds the installed MPI, for a wheel that has a plugin for each family of MPIs.

Those plugins name no library. They take their functions from the one that is loaded here first.
"""

import ctypes
import functools
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from ._errors import make_error

# The file names of each family. Intel MPI, MVAPICH and Cray MPICH are of MPICH's.
_NAMES = {
    "mpich": ["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"],
    "openmpi": ["libmpi.so.40"],
}
# Where an installation has them. The last two are Debian's and older Intel MPI's.
_FOLDERS = ["lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH')}", "lib/release"]


def _names_for_launcher() -> list[str]:
    """Under the other family's launcher, each process would be a job of one."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return _NAMES["openmpi"]
    if "MPI_LOCALNRANKS" in os.environ:  # MPICH's launcher, Hydra, sets it.
        return _NAMES["mpich"]
    return _NAMES["mpich"] + _NAMES["openmpi"]


def _libraries_in(prefix: str | Path, names: list[str]) -> list[str]:
    paths = [Path(prefix, folder, name) for folder in _FOLDERS for name in names]
    return [str(path) for path in paths if path.exists()]


def _candidates() -> list[str]:
    """The libraries to try, in order. A bare name is for the dynamic loader to find."""
    if chosen := os.environ.get("TREECOMM_MPI_LIBRARY"):
        return [chosen]
    names = _names_for_launcher()
    if home := os.environ.get("MPI_HOME"):
        # If it has none, the error says where they should be.
        return _libraries_in(home, names) or [str(Path(home, "lib", name)) for name in names]
    launcher = shutil.which("mpiexec")
    of_launcher = _libraries_in(Path(launcher).resolve().parent.parent, names) if launcher else []
    return of_launcher + _libraries_in(sys.prefix, names) + names


@functools.cache
def _open_library() -> ctypes.CDLL:
    # A process can run only one MPI, so one that is loaded, such as mpi4py's, comes first.
    attempts = [(name, os.RTLD_NOLOAD) for names in _NAMES.values() for name in names]
    attempts += [(name, 0) for name in _candidates()]
    failures = []
    for name, mode in attempts:
        try:
            return ctypes.CDLL(name, mode | os.RTLD_GLOBAL)
        except OSError as error:
            if mode != os.RTLD_NOLOAD:
                failures.append(str(error))
    raise make_error(
        "no MPI could be loaded. Install MPICH or Open MPI, as `pip install mpich` does, or set "
        f"TREECOMM_MPI_LIBRARY to the path of its libmpi.so. Tried: {'; '.join(failures)}",
        "UNAVAILABLE",
    )


def library_name() -> str:
    """The path or file name by which the MPI of `load_family` was loaded."""
    return _open_library()._name


def load_family() -> str:
    """Loads an MPI for the whole process, and returns "mpich" or "openmpi"."""
    library = _open_library()
    if hasattr(library, "ompi_mpi_comm_world"):
        return "openmpi"
    # MPICH's mpi.h declares this one. A library of any other ABI would crash on MPICH's handles.
    if hasattr(library, "MPIR_Dup_fn"):
        return "mpich"
    raise make_error(f"{library_name()} has the ABI of neither MPICH nor Open MPI", "UNAVAILABLE")
