import logging

import pytest


@pytest.fixture(scope="module")
def own_loggers():
    """An application takes them over, and this puts them back."""
    with pytest.MonkeyPatch.context() as patch:
        for logger in map(logging.getLogger, ("fencepost", "uvicorn")):
            for name in ("handlers", "propagate", "level"):
                patch.setattr(logger, name, getattr(logger, name))
        yield
