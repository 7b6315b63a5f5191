"""The data that a command's options name, and the samples and features that they keep."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpudep.cli.printing import Facts
from gpudep.features.filters import Filters
from gpudep.io import Study, read_study
from gpudep.io.opening import open_text


def read_data(options: Namespace, variables: Sequence[str] = ()) -> Study:
    """`variables` are the columns about the samples that the command needs."""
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
        variables=[*variables, *kept],
    )
    for column, values in kept.items():
        study = study.where(column, *values)
    return study


def input_files(options: Namespace) -> list[Path]:
    return [options.data, *options.metadata, *options.features_from]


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


def filter_facts(removed: Mapping[str, int]) -> Facts:
    flags = {"regions": "region"}
    counts = [
        f"{n:,} by --{flags.get(name, name).replace('_', '-')}" for name, n in removed.items()
    ]
    return [("filtered", ", ".join(counts))] if counts else []
