"""Settings, from padb's files, variables and -O. See docs/settings.md."""

from __future__ import annotations

from padbpy.config.load import load_settings
from padbpy.config.settings import Settings, describe_settings

__all__ = ["Settings", "describe_settings", "load_settings"]
