"""The judgements of `armtrim check`, over the files and a snapshot of the running system."""
