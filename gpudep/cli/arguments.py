"""The commands and their options."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudep import __version__
from gpudep.inference.registry import TESTS
from gpudep.runtime.devices import DEVICE_NAME

GIVEN = "_given"  # the options seen so far, while parsing
# What an option stands at in a command that lacks it, so that the commands can share their steps.
UNSET = {
    **dict.fromkeys(("x", "y", "covariates", "groups", "metadata", "features_from"), ()),
    **dict.fromkeys(
        ("data", "file", "phenotypes", "kinship", "out", "report", "plot", "scheduler")
    ),
}


class _Once(argparse.Action):
    """Stores a value, and refuses another. argparse would let the last one win in silence."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        given = vars(namespace).setdefault(GIVEN, {})
        if given.setdefault(self.dest, values) != values:
            raise argparse.ArgumentError(
                self, f"takes one value, but was given {given[self.dest]} and {values}"
            )
        setattr(namespace, self.dest, values)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, or an exit with code 2 if they are wrong or clash."""
    top = _parser()
    options = top.parse_args(argv)
    vars(options).pop(GIVEN, None)
    for name, nothing in UNSET.items():
        vars(options).setdefault(name, nothing)
    if options.command in ("markers", "distances"):
        options.labels += options.y
    if options.command == "test" and options.null == "chi2":
        if options.test == "mgc":
            top.error("--null chi2 does not hold for --test mgc. Use --null subsample")
        if options.plot:
            top.error("--plot draws the resamples, and --null chi2 has none. Leave out one of them")
    if options.command == "pairwise" and options.fdr is None:
        for name in ("covariates", "strata", "units", "scheduler"):
            if getattr(options, name):
                top.error(f"--{name} is for the tests of the pairs. Add --fdr, such as --fdr 0.05")
    return options


def _parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="gpudep",
        description="Test for dependence of any kind, with MGC, distance correlation or HSIC.",
        epilog="Start with: gpudep demo. For a command's options: gpudep COMMAND --help.",
    )
    top.add_argument("--version", action="version", version=f"gpudep {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_options, summary in (
        ("screen", _screen, "test every feature of a matrix against a phenotype, with FDR"),
        ("screen-many", _screen_many, "test every feature against each of many phenotypes"),
        ("markers", _markers, "find the features that mark each group of samples"),
        ("distances", _distances, "measure the energy distances between groups of samples"),
        ("test", _test, "test columns of one table against each other"),
        ("pairwise", _pairwise, "measure the dependence between all pairs of features"),
        ("demo", _demo, "screen the bundled blood cells, and draw a top gene's MGC map"),
        ("info", lambda _: None, "show versions and devices, and why CUDA is unavailable"),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        command.register("action", None, _Once)  # in place of argparse's default action
        command.add_argument("--debug", action="store_true", help="show an error's traceback")
        add_options(command)
    return top


def _screen(command: argparse.ArgumentParser) -> None:
    group = _data(command)
    _files(group, "--groups", "test these sets of features", metavar="GMT")
    _filters(command)

    group = command.add_argument_group("test")
    _columns(group, "--y", "the phenotype: numbers, labels, or an obsm key", required=True)
    _covariates(group)
    group.add_argument(
        "--kinship", metavar="FILE", help="a matrix of relatedness, none, or auto (for genotypes)"
    )
    _design(group)
    _fdr(group)
    nulls = group.add_mutually_exclusive_group()
    nulls.add_argument("--statistics-only", action="store_true", help="compute no p-values")
    nulls.add_argument(
        "--control", action="store_true", help="screen again with y shuffled, as a negative control"
    )

    group = _output(command)
    group.add_argument("--report", type=Path, metavar="HTML", help="also write a page with plots")
    group.add_argument(
        "--restart", action="store_true", help="discard the checkpoint of an unfinished run"
    )
    _scheduler(_running(command))


def _screen_many(command: argparse.ArgumentParser) -> None:
    group = _data(command)
    group.add_argument(
        "--phenotypes", type=Path, required=True, metavar="FILE", help="in any format of DATA"
    )
    group.add_argument("--phenotypes-in", choices=("rows", "columns"), help="for a plain table")
    _filters(command)
    group = _pair_tests(command)
    group.add_argument(
        "--window", type=float, metavar="BP", help="test only features this near, such as 1e6"
    )
    _fdr(group)
    _output(command)


def _pair_tests(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("test")
    _covariates(group)
    _design(group)
    _scheduler(_running(command))
    return group


def _markers(command: argparse.ArgumentParser) -> None:
    group = _comparisons(command)
    group.add_argument("--test", choices=("dcor", "hsic"), default="dcor", help="(default: dcor)")
    _scheduler(_running(command))


def _distances(command: argparse.ArgumentParser) -> None:
    _comparisons(command).add_argument(
        "--use-rep", metavar="KEY", help="an obsm key, or X (default: X_pca if there is one)"
    )
    _running(command)


def _comparisons(command: argparse.ArgumentParser) -> Any:
    _data(command)
    _filters(command)
    group = command.add_argument_group("test")
    group.add_argument("--y", nargs=1, required=True, metavar="COLUMN", help="each sample's group")
    group.add_argument("--reference", metavar="GROUP", help="compare each group with this one")
    _covariates(group)
    _design(group, with_test=False)
    _fdr(group)
    _output(command)
    return group


def _test(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file", type=Path, metavar="FILE", help="CSV, TSV or Parquet, with samples in rows"
    )
    group = command.add_argument_group("test")
    _columns(group, "--x", "the first variable", required=True)
    _columns(group, "--y", "the second variable", required=True)
    _columns(group, "--covariates", "test x against y given these numbers or labels")
    _design(group)
    group.add_argument(
        "--null",
        choices=("auto", "permutation", "chi2", "subsample"),
        default="auto",
        help="(default: auto)",
    )
    group.add_argument("--resamples", type=_at_least(1), metavar="N", help="(default: 999)")
    group = command.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument("--plot", type=Path, metavar="FILE", help="draw it as .png, .pdf or .svg")
    _running(command)


def _pairwise(command: argparse.ArgumentParser) -> None:
    _data(command)
    group = _filters(command)
    _columns(group, "--against", "pair them with these, not with each other", metavar="NAME")
    _pair_tests(command).add_argument(
        "--fdr", type=_level, help="test the pairs, and list them with this false discovery rate"
    )
    group = _output(command)
    group.add_argument(
        "--top-k", type=_at_least(1), metavar="K", help="list the strongest pairs, not the matrix"
    )
    group.add_argument("--plot", type=Path, metavar="FILE", help="a heat map: .png, .pdf or .svg")


def _demo(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--plot",
        type=Path,
        default=Path("mgc_map.png"),
        metavar="FILE",
        help="where the map goes (default: mgc_map.png)",
    )
    _running(command)


def _data(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("input")
    group.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="h5ad, a 10x folder or .h5, PLINK .bed or .pgen, a text table, or Parquet",
    )
    group.add_argument(
        "--features-in", choices=("rows", "columns"), help="for a table whose IDs cannot tell"
    )
    matrices = group.add_mutually_exclusive_group()
    matrices.add_argument("--layer", metavar="NAME", help="use this layer of an h5ad, not X")
    matrices.add_argument("--use-raw", action="store_true", help="use an h5ad's raw matrix, not X")
    group.add_argument("--genome", metavar="NAME", help="use this genome of a 10x file")
    group.add_argument(
        "--feature-names", metavar="COLUMN", help="name the features by this, such as gene symbols"
    )
    _files(group, "--metadata", "a table of the samples; repeat it to join several")
    group.add_argument("--id", metavar="COLUMN", help="the sample IDs (default: found by matching)")
    return group


def _filters(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("filters")
    _columns(group, "--keep", "only samples with this value", "COLUMN=VALUE", type=_condition)
    _columns(group, "--features", "only these features", metavar="NAME")
    _files(group, "--features-from", "only the features in this file, one to a line")
    _columns(group, "--region", "only these, such as X, 1-22 or 6:25000000-34000000", "REGION")
    group.add_argument(
        "--max-missing", type=_up_to(1), metavar="SHARE", help="of samples, such as 0.05"
    )
    group.add_argument(
        "--min-maf", type=_up_to(0.5), metavar="SHARE", help="the least minor allele frequency"
    )
    group.add_argument(
        "--min-nonzero", type=_at_least(0), metavar="N", help="the fewest samples that are not 0"
    )
    return group


def _files(group: Any, flag: str, text: str, metavar: str = "FILE") -> None:
    group.add_argument(flag, type=Path, action="append", default=[], metavar=metavar, help=text)


def _columns(group: Any, flag: str, text: str, metavar: str = "COLUMN", **more: Any) -> None:
    group.add_argument(
        flag, nargs="+", action="extend", default=[], metavar=metavar, help=text, **more
    )


def _covariates(group: Any) -> None:
    _columns(group, "--covariates", "adjust for these columns, patterns ('PC*'), files or depth")


def _fdr(group: Any) -> None:
    group.add_argument(
        "--fdr", type=_level, default=0.05, help="the false discovery rate (default: 0.05)"
    )


def _scheduler(group: Any) -> None:
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler's address, or its scheduler file"
    )


def _design(group: Any, *, with_test: bool = True) -> None:
    _columns(group, "--labels", "take these columns as labels, such as cluster numbers")
    _columns(group, "--strata", "compare within these batches; several columns are crossed")
    group.add_argument("--units", metavar="COLUMN", help="permute y between these whole donors")
    if with_test:
        group.add_argument("--test", choices=TESTS, default="dcor", help="(default: dcor)")
    group.add_argument("--seed", type=_at_least(0), default=0, metavar="N", help="(default: 0)")


def _output(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("output")
    group.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help="the table: .csv or .tsv (either with .gz), .parquet or .xlsx",
    )
    return group


def _running(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group("running")
    group.add_argument("--device", type=_device, help="cpu (the default), cuda, cuda:N or auto")
    group.add_argument("--workers", type=_at_least(1), metavar="N", help="(default: all cores)")
    group.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show progress (default: in a terminal)",
    )
    return group


def _checked(convert: Callable[[str], Any], allowed: Callable[[Any], Any], kind: str) -> Any:
    """An argparse type whose complaint says what was expected."""

    def parse_value(text: str) -> Any:
        with suppress(ValueError):
            if allowed(convert(text)):
                return convert(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not {kind}")

    return parse_value


def _up_to(most: float) -> Any:
    return _checked(float, lambda share: 0 <= share <= most, f"a number from 0 to {most}")


def _at_least(least: int) -> Any:
    return _checked(int, lambda count: count >= least, f"a whole number of {least} or more")


def _column_and_value(text: str) -> tuple[str, str]:
    column, value = text.split("=", 1)
    return column.strip(), value.strip()


_condition = _checked(_column_and_value, all, "COLUMN=VALUE, such as tissue=liver")
_device = _checked(str, DEVICE_NAME.fullmatch, "cpu, cuda, cuda:N or auto")
_level = _checked(float, lambda level: 0 < level < 1, "a number between 0 and 1, such as 0.05")
