"""Many features against one phenotype, and many pairs of features.

Start with `screen.py`. `design/` prepares the samples and y, `rounds.py` says which tests need
which step, `shards.py` cuts a step into blocks, `engine/` works out a block, and `table.py` makes
the result. `groups/` and `pairs/` hold the other public screens.
"""
