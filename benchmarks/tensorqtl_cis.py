"""tensorQTL's permutation pass on geuvadis_chr22, for a Python that has tensorqtl installed.

python benchmarks/tensorqtl_cis.py FOLDER OUT.csv [PERMUTATIONS] [EVERY_NTH_GENE]

It prints the wall-clock and CPU seconds of the pass, without reading the files.
"""

import sys
import time

import pandas as pd
import tensorqtl
from tensorqtl import cis, genotypeio

folder, out, *rest = sys.argv[1:]
permutations, step = map(int, [*rest, *(10_000, 1)[len(rest) :]])
expression, places = tensorqtl.read_phenotype_bed(f"{folder}/expression.bed.gz")
places["chr"] = places["chr"].str.removeprefix("chr")
covariates = pd.read_csv(f"{folder}/covariates.txt.gz", sep=" ", index_col=0).T
expression = expression[covariates.index].astype(float)  # without length and strand
reader = genotypeio.PlinkReader(f"{folder}/genotypes", verbose=False)
variants = reader.bim.set_index("snp")[["chrom", "pos"]]
arguments = reader.load_genotypes(), variants, expression[::step], places[::step], covariates

started = time.perf_counter(), time.process_time()
table = cis.map_cis(*arguments, nperm=permutations, seed=0, verbose=False)
print(time.perf_counter() - started[0], time.process_time() - started[1])
table.to_csv(out)
