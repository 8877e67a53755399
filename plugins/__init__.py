"""The resource managers that come with padbpy.

Detection loads every manager, so what only some modes need is imported where it is used.
"""
