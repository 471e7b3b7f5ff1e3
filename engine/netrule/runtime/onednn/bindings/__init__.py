"""How each kind of op maps to oneDNN's primitives, by family.

A binding takes the stage, the op and its result's shape, once the op's shape rule has passed. It
adds the op's steps and returns where the result lies, or raises Declined.
"""

from collections.abc import Callable

from netrule.graph.program import Op
from netrule.runtime.onednn.arena import View
from netrule.runtime.onednn.layout import Shape
from netrule.runtime.onednn.stage import Stage

Binding = Callable[[Stage, Op, Shape], View]
