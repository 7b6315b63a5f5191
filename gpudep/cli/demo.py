"""gpudep demo"""

from argparse import Namespace

import gpudep
from gpudep.cli.destinations import check_destinations, prepare_plots, save_figure
from gpudep.cli.printing import show_top
from gpudep.datasets import pbmc68k
from gpudep.plots.screening import strongest
from gpudep.runtime.extras import require


def run(options: Namespace) -> None:
    for package in ("pandas", "matplotlib"):
        require(package, "all")
    prepare_plots(options.plot)
    check_destinations([options.plot], [])
    cells = pbmc68k()
    running = {"device": options.device, "workers": options.workers, "progress": options.progress}

    n_cells, n_genes = cells.expression.shape
    print(f"Which of {n_genes} genes depend on the cell type, in {n_cells} blood cells?")
    print("Data: 10x Genomics; Zheng et al. (2017). A first run also compiles, for a few seconds.")
    table = gpudep.screen(cells.frame(), cells.bulk_labels, rng=0, **running)
    print(f"\n{table['significant'].sum()} do, at a false discovery rate of 5%. The top ones:")
    show_top(table)

    gene = strongest(table, 1).index[0]
    print(f"\nAt what scale does {gene} follow the cell's state ({cells.pcs.shape[1]} PCs)?\n")
    result = gpudep.mgc(cells.gene(gene), cells.pcs, rng=0, **running)
    save_figure(result.plot(), options.plot)
    print(f"{result}\n\nWrote its map to {options.plot}")
