"""Pools of one to three axes."""
