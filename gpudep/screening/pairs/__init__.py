"""Every feature of one table with every column of another, or every two features of one table.

A pair is two such columns. The first is called its feature and the second its phenotype, even if
both are genes. An item is what is permuted: a sample, or a unit if there are any.

The public functions are in `many` and `pairwise`, and `columns` checks their input. The exact
statistics alone come from `matrix`. For the tests start with `search`, which uses the rest:

1. `adjustment` chooses one regression for all columns.
2. `coordinates` embeds each column in a few coordinates, less their fit.
3. `windows` says which pairs are tested.
4. `products` tests two blocks of columns with a few matrix products.
5. `exact_tails` tests again the pairs that a few samples decide.
"""
