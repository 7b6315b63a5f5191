"""Text and Parquet tables. Start at `Table` in table.py, which matrix.py reads as features."""
