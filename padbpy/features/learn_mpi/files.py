"""The names by which padbpy and the probe's ranks pass things in their folder."""

PROGRAM = "probe"
VARIABLES = "variables"  # for the probe's environment
NO_NODE = "MPIR_CVAR_NOLOCAL"  # among them, if it is to use a network
LAYOUT = "layout"  # to be checked
RELEASE = "release"  # for a rank that was told to hold
ANSWER = "answer"
