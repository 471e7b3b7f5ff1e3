"""Run a Program: on oneDNN where it has the op, and on NumPy kernels elsewhere."""

from netrule.runtime.kernels import register_kernel, unrunnable_ops
from netrule.runtime.report import PlanRow
from netrule.runtime.runner import Runner

__all__ = ["PlanRow", "Runner", "register_kernel", "unrunnable_ops"]
