"""Marks for the model's text fields, which say what `padbpy.privacy` does with each.

A mark stands in the annotation, in place of `str`. A bare `str` is treated as `Data`, and fails a
test until it has a mark.
"""

MASKED = "<masked>"  # in place of a secret
REDACTED = "<redacted>"  # in place of what the redact setting leaves out

# Redaction keeps these.
Label = str  # made by padbpy, a scheduler, the kernel or a compiler: an id, host, time or symbol
Name = str  # a name, path or message in which the user or the job had a say
# Redaction keeps only how these begin.
Title = str  # a job's name, which under LSF is its whole command unless it was given one
CommandLine = str
Argument = str  # of a tuple that is a whole argv
ErrorLine = str  # the last line of a Python traceback
# Redaction leaves these out.
Code = str  # source, or a value as gdb prints it
Data = str  # anything else of the job's

MARKS = ("Label", "Name", "Title", "CommandLine", "Argument", "ErrorLine", "Code", "Data")
