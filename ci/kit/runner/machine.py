"""Finds the toolkit and the drivers where images for GPU runners keep them."""

import ctypes
import os
import shutil
from pathlib import Path

# Container runtimes mount the driver here, where the Vulkan loader does not look.
MOUNTED_DRIVER = Path("/usr/local/nvidia/share")


def missing_loaders(kit: Path, work: Path) -> Path:
    """A folder with those of the kit's loaders that the machine lacks. The machine's own suit its driver better."""
    folder = work / "loaders"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for library in (kit / "loaders").iterdir():
        try:
            ctypes.CDLL(library.name)
        except OSError:
            shutil.copy(library, folder)
    return folder


def mounted_driver() -> dict[str, str]:
    """The variables that name a mounted Vulkan driver, if nothing else names NVIDIA's."""
    driver = MOUNTED_DRIVER / "vulkan/icd.d/nvidia_icd.json"
    is_named = any(name in os.environ for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"))
    is_installed = any(any(Path(root, "vulkan/icd.d").glob("nvidia*")) for root in ("/etc", "/usr/share"))
    if is_named or is_installed or not driver.exists():
        return {}
    vendor = MOUNTED_DRIVER / "glvnd/egl_vendor.d/10_nvidia.json"
    return {"VK_DRIVER_FILES": str(driver), "__EGL_VENDOR_LIBRARY_FILENAMES": str(vendor)}


def extended(variable: str, folders: list[Path]) -> str:
    """A search path with the folders at its end, so that what the user set wins."""
    parts = [os.environ.get(variable), *(str(folder) for folder in folders if folder.is_dir())]
    return os.pathsep.join(filter(None, parts))


def environment(kit: Path, work: Path) -> dict[str, str]:
    """The variables under which every step runs. Our CUDA kernels load NVRTC and cuBLAS from the toolkit."""
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent
    return {
        "PATH": extended("PATH", [toolkit / "bin"]),
        "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", [toolkit / "lib64", missing_loaders(kit, work)]),
        "NO_COLOR": "1",
        **mounted_driver(),
    }
