"""Roll what a plain Python loop has recorded into a `scan`.

`periods` finds where a record repeats itself, `runs` works out the step of each repetition, and
`replay` makes the record's calls again, with a scan for each run.
"""
