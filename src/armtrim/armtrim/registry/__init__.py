"""The logic of the keeper node, which stores model versions, promotes them and rolls them back.

Read `promotion.py` first. Its `Promotion` takes a candidate into force, watches the arm's tracking
with `canary.py`, and rolls back unless it gains. `running.py` keeps the version in force in step
with a store, which is either a model folder (`store.py`) or `memory_store.py`. Both have an
`index.py`, and a model folder keeps its files through `versions_folder.py`. Between nodes a version
travels as a `bundle.py`, and `validation.py` decides whether it may drive the arm. Whatever
makes a version, `gate.py` decides whether it is good enough to become active.
"""
