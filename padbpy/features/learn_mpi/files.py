"""The names by which padbpy and the probe's ranks pass things in their folder."""

PROGRAM = "probe"
VARIABLES = "variables"  # for the probe's environment
NO_NODE = "MPIR_CVAR_NOLOCAL"  # among them, if it is to use a network
TASK = "task"  # the name of the class of the answer that is wanted
LAYOUT = "layout"  # to be checked, or added to
RELEASE = "release"  # for a rank that was told to hold
ANSWER = "answer"
