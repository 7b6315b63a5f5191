"""gpudep demo"""

import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gpudep
from gpudep.cli.destinations import draw_to_files, save_figure
from gpudep.cli.printing import show_top
from gpudep.cli.running import running
from gpudep.datasets import pbmc68k
from gpudep.runtime.extras import require

GENE = "LYZ"  # a marker of monocytes


def run(options: Namespace) -> None:
    for package in ("pandas", "matplotlib"):
        require(package, "all")
    # A first run is mostly compiling, and numba compiles one thing at a time in each process.
    aside = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with running(options) as place, aside:
        mapped = aside.submit(_map_of_scales, options.plot, place | {"progress": False})
        cells = pbmc68k()
        n_cells, n_genes = cells.expression.shape
        print(f"Which of {n_genes} genes depend on the cell type, in {n_cells} blood cells?")
        print(
            "Data: 10x Genomics; Zheng et al. (2017). A first run also compiles, for some seconds."
        )
        table = gpudep.screen(cells.frame(), cells.bulk_labels, rng=0, **place)
        print(f"\n{table['significant'].sum()} do, at a false discovery rate of 5%. The top ones:")
        show_top(table)
        print(f"\nAt what scale does {GENE} follow the cell's state ({cells.pcs.shape[1]} PCs)?\n")
        print(f"{mapped.result()}\n\nWrote its map to {options.plot}")


def _map_of_scales(plot: Path, place: dict[str, Any]) -> str:
    draw_to_files()
    cells = pbmc68k()
    result = gpudep.mgc(cells.gene(GENE), cells.pcs, rng=0, **place)
    save_figure(result.plot(), plot)
    return str(result)
