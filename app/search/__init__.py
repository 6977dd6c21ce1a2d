"""Searches the sizes of a launch for faults. It chooses the points; `app/service/search.py` runs them."""
