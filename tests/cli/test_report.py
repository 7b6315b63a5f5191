import re
from pathlib import Path

import numpy as np
import pandas as pd

from tests.screening.genotypes import write_bed


def rows_of(table):
    rows = re.findall(r"<tr>(.*?)</tr>", table, re.DOTALL)
    return [re.findall(r"<td>(.*?)</td>", row) for row in rows]


def test_snps_are_grouped_under_leads_and_hits_that_a_line_misses_are_marked(run, tmp_path):
    g = np.random.default_rng(0)
    snps = g.binomial(2, 0.5, (400, 40))
    for copy in (4, 5, 30):  # the last is on another chromosome
        snps[60:, copy] = snps[60:, 3]
    trait = 1.5 * snps[:, 3] + 2.0 * (snps[:, 10] == 1) + g.normal(size=400)
    snps[:5, 4] = -1  # missing
    write_bed(tmp_path / "cohort", snps, np.repeat([1, 2], 20))
    pd.DataFrame({"IID": [f"s{i}" for i in range(400)], "trait": trait}).to_csv(
        "y.csv", index=False
    )
    line = "screen cohort.bed --metadata y.csv --y trait --kinship none --region 1 2 --out o.csv"
    assert run(line, "--report", "page.html").code == 0

    page = Path("page.html").read_text("utf-8")
    top, missed = map(rows_of, re.findall(r"<tbody>(.*?)</tbody>", page, re.DOTALL))
    grouped = {row[0]: row[-1] for row in top}
    assert grouped["rs3"] == "2" and grouped["rs30"] == "" and "rs4" not in grouped
    assert missed[0][0] == "rs10" and missed[0][-2].startswith("◆")
    assert "◆" not in top[0][-2] and 'alt="rs3"' in page and 'alt="rs4"' not in page
