import pytest

from kernels import sources


@pytest.fixture
def edit_kernel(monkeypatch):
    """Replaces a piece of a built-in kernel's text for one test."""

    def edit(path, old, new):
        read = sources.read
        assert read(path).count(old) == 1, f"{path} no longer holds {old!r} exactly once"
        monkeypatch.setattr(sources, "read", lambda name: read(name).replace(old, new) if name == path else read(name))

    return edit
