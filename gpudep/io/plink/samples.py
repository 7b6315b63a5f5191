"""How PLINK writes sex, case and control, and missing values."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.io.samples.metadata import Metadata

MISSING_NUMBER = -9
MISSING_LABEL = "NONE"
MAIN_PHENOTYPES = ("phenotype", "PHENOTYPE", "PHENO1")  # of a .fam, a .raw and a .psam


@dataclass(frozen=True, eq=False)
class PlinkSamples(Metadata):
    """A table beside PLINK's genotypes, where -9 is missing.

    If it is `in_plink_format`, then so is NONE, and 0 in a phenotype of 0, 1 and 2.
    """

    in_plink_format: bool = True
    allele_counts: Collection[str] = ()  # columns in which 0 is a value
    numbered: bool = False  # whether the file has no header, so that PLINK 2's names serve too

    def find(self, name: str) -> str | None:
        if self.numbered:
            name = re.sub(r"PHENO(?:1|(\d+))$", r"phenotype\1", name, flags=re.IGNORECASE)
        return super().find(name)

    def as_covariates(self) -> PlinkSamples:
        """Columns without names become COVAR1 and so on, so that they hide no phenotype."""
        if not self.numbered:
            return self
        values = self.frame.columns.drop(["FID", "IID"], errors="ignore")
        names = {name: f"COVAR{number}" for number, name in enumerate(values, start=1)}
        return replace(self, frame=self.frame.rename(columns=names), numbered=False)

    def column(self, name: str, *, labels: bool | None = None, covariate: bool = False) -> Any:
        found = self.find(name)
        if found is None or self.frame[found].dtype.kind in "mMb":
            return super().column(name, labels=labels)
        written = self.frame[found]
        values = self.numbers(found)
        missing = values == MISSING_NUMBER
        if (~missing & (np.abs(values - MISSING_NUMBER) <= 1)).any():
            missing[:] = False  # with other values close by, it is a measurement like them
        zero_is_missing = False
        if self.in_plink_format:
            missing |= written.isin([MISSING_LABEL]).to_numpy()
            codes = set(values[~missing & ~np.isnan(values)])
            zero_is_missing = codes == {0, 1, 2} and not (labels or covariate)
            zero_is_missing &= found not in self.allele_counts
        if zero_is_missing:
            missing |= values == 0
        masked = replace(self, frame=written.mask(missing).to_frame())
        column = Metadata.column(masked, found, labels=labels)
        if zero_is_missing:
            column.attrs["note"] = (
                f"Read {found} as PLINK does: 1 is a control, 2 a case, and 0 missing. "
                f"--labels {found} makes 0 a third group."
            )
        return column


def sex_codes(written: Any) -> NDArray[np.float64]:
    """1 for male, 2 for female, and NaN for anything else."""
    text = pd.Series(written, dtype=object).astype(str).str.lower()
    codes = pd.to_numeric(text, errors="coerce")
    male = text.isin(["m", "male"]) | (codes == 1)
    female = text.isin(["f", "female"]) | (codes == 2)
    return np.select([male, female], [1.0, 2.0], np.nan)


def sample_table(written: pd.DataFrame, source: str) -> PlinkSamples:
    """A .fam's, .psam's or .raw's columns of text, under the names that users give them."""
    frame = written.drop(columns=["PAT", "MAT"], errors="ignore")
    frame = frame.rename(columns={"FID": "family", "SEX": "sex"})
    if "sex" in frame:
        frame["sex"] = pd.Series(sex_codes(written["SEX"])).map({1: "male", 2: "female"})
    table = PlinkSamples(frame, source)
    for name in set(MAIN_PHENOTYPES).intersection(frame.columns):
        values = pd.Series(table.numbers(name))
        codes = set(values.dropna()) - {MISSING_NUMBER}
        if codes == {0, 1}:  # PLINK's --1. In its usual coding, nobody here would be a case
            frame[name] = values.map({0: "control", 1: "case"})
        elif codes and codes <= {0, 1, 2}:
            frame[name] = values.map({1: "control", 2: "case"})
    return replace(table, frame=frame.set_axis(pd.Index(written["IID"].to_numpy())))
