"""The boundary where what users pass is checked and converted.

Start at `complete_samples` in samples.py, which lines up the variables that conversion.py makes.
"""
