"""Read matrices and sample tables from files, and write results. It needs the ``io`` extra.

Start at `read_study` in study.py. formats.py says which reader a file needs.
"""

from gpudep.runtime.extras import require

require("pyarrow", "io")
require("pandas", "io")

from gpudep.io.formats import read_metadata  # noqa: E402
from gpudep.io.gene_sets import read_gene_sets  # noqa: E402
from gpudep.io.output import write_table  # noqa: E402
from gpudep.io.samples.metadata import Metadata  # noqa: E402
from gpudep.io.study import Study, read_features, read_study  # noqa: E402

__all__ = [
    "Metadata",
    "Study",
    "read_features",
    "read_gene_sets",
    "read_metadata",
    "read_study",
    "write_table",
]
