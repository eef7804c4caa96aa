"""Moved to io/files.py."""

from jointsurv.io.files import PathLike, replacing

__all__ = ["PathLike", "replacing"]
