"""The lab's fixtures. tests/README.md describes these tests."""

from e2e.conftest import box, lab, new_box, project, pytest_configure

__all__ = ["box", "lab", "new_box", "project", "pytest_configure"]
