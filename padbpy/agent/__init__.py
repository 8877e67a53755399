"""The program that runs on each node. It needs only the standard library, and starts fast."""

# Set for every agent, so that neither it nor its gdb is ever taken for a rank.
AGENT_VARIABLE = "PADBPY_AGENT"
