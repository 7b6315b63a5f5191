"""Every choice of a method or a null: a table of rules for each test, and the plan they give.

`result.explain()` prints the rows that decided a call. They are `METHODS` and `NULLS` in the module
named after the test. `hsic`, `ksample` and `partial_dcor` use those of `dcor.py`, and a call with
covariates uses `conditional.py`. `energy.py` is for `energy_distances`.
"""
