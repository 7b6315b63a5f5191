"""The rows in which HTSeq and STAR count the reads that belong to no gene."""

_HTSEQ = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
_STAR = ("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous")

# Early versions of HTSeq wrote no underscores, and R puts an X before them.
COUNTERS = frozenset([*_STAR, *(start + name for start in ("", "__", "X__") for name in _HTSEQ)])
