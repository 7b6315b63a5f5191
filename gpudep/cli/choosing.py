"""The data that a command's options name, and the samples and features that they keep."""

from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from gpudep.cli.variables import named_columns
from gpudep.features.filters import Filters
from gpudep.io import Study, read_study
from gpudep.io.opening import open_text

NO_DEPTH = "none"  # two words after --covariates
DEPTH = "depth"


def read_data(options: Namespace) -> Study:
    kept = defaultdict(list)  # by column, the values of which a sample must have one
    for column, value in options.keep:
        kept[column].append(value)
    study = read_study(
        options.data,
        options.metadata,
        id_column=options.id,
        features_in=options.features_in,
        layer=options.layer,
        use_raw=options.use_raw,
        feature_names=options.feature_names,
        genome=options.genome,
        variables=[*named_columns(options), *_possible_covariates(options), *kept],
    )
    for column, values in kept.items():
        study = study.where(column, *values)
    return study


def _possible_covariates(options: Namespace) -> list[str]:
    """For a table that holds its own variables. "depth" is a pattern, so that it may be absent."""
    words = [word for word in options.covariates if word != NO_DEPTH and not Path(word).is_file()]
    return ["[d]epth" if word == DEPTH else word for word in words]


def filters_of(options: Namespace) -> Filters:
    names = list(options.features)
    for path in options.features_from:
        with open_text(path) as text:
            names += [line.strip().strip('"') for line in text if not line.isspace()]
    return Filters(
        features=names if names or options.features_from else None,
        regions=options.region or None,
        max_missing=options.max_missing,
        min_maf=options.min_maf,
        min_nonzero=options.min_nonzero,
    )
