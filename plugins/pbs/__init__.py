"""Torque, PBS Pro and OpenPBS."""
