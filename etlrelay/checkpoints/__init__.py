"""Runs that commit in segments, and resume after a crash."""
