"""Logged transitions: their type, their files, and sampling them on the device."""
