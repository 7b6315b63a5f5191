"""gpudep demo"""

from argparse import Namespace
from pathlib import Path
from typing import Any

import gpudep
from gpudep.cli.destinations import check_destinations, prepare_plots, save_figure
from gpudep.cli.printing import show_top
from gpudep.cli.running import running
from gpudep.datasets import Cells, pbmc68k
from gpudep.plots.screening import strongest
from gpudep.runtime.extras import require


def run(options: Namespace) -> None:
    for package in ("pandas", "matplotlib"):
        require(package, "all")
    prepare_plots(options.plot)
    check_destinations([options.plot], [])
    cells = pbmc68k()
    with running(options) as place:
        _tour(cells, options.plot, place)


def _tour(cells: Cells, plot: Path, place: dict[str, Any]) -> None:
    n_cells, n_genes = cells.expression.shape
    print(f"Which of {n_genes} genes depend on the cell type, in {n_cells} blood cells?")
    print("Data: 10x Genomics; Zheng et al. (2017). A first run also compiles, for a few seconds.")
    table = gpudep.screen(cells.frame(), cells.bulk_labels, rng=0, **place)
    print(f"\n{table['significant'].sum()} do, at a false discovery rate of 5%. The top ones:")
    show_top(table)

    gene = strongest(table, 1).index[0]
    print(f"\nAt what scale does {gene} follow the cell's state ({cells.pcs.shape[1]} PCs)?\n")
    result = gpudep.mgc(cells.gene(gene), cells.pcs, rng=0, **place)
    save_figure(result.plot(), plot)
    print(f"{result}\n\nWrote its map to {plot}")
