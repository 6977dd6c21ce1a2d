"""Tools for working on a checkout. None of them is installed with the service."""
