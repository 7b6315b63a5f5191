"""PLINK's files and conventions. Where plink2 is installed, it writes the files."""

import pickle
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpudep.io import read_features, read_study

bed_reader = pytest.importorskip("bed_reader")
NAN = np.nan
CALLS = np.array([[0, 1, 2, NAN, 1], [2, 2, 0, 1, 0], [1, 0, 0, 0, NAN]], dtype=np.float32).T
VCF = """##fileformat=VCFv4.2
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">
##INFO=<ID=NOTE,Number=1,Type=String,Description="Any text">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c
1 10 rs1 A G . . NOTE="x GT:DS 0/0:0.25 0/1:1 ./.:.
1 20 rs2 A {alt} . . . GT 0/1 {call} 0/0
"""


@pytest.fixture
def plink2(tmp_path, monkeypatch):
    pytest.importorskip("pgenlib")
    if shutil.which("plink2") is None:
        pytest.skip("plink2 is not installed")
    monkeypatch.chdir(tmp_path)

    def run(line):
        command = ["plink2", "--threads", "1", "--memory", "640", *line.split()]
        subprocess.run(command, check=True, capture_output=True)

    return run


@pytest.fixture
def cohort(tmp_path):
    path = tmp_path / "cohort.bed"
    people = {"fid": list("AABBC"), "iid": list("pqrst"), "pheno": list("12121")}
    bed_reader.to_bed(path, CALLS, {**people, "chromosome": list("112"), "bp_position": [5, 6, 7]})
    return path


def column_of(cohort, text, name, **options):
    cohort.with_name("pheno.txt").write_text(text)
    return read_study(cohort, cohort.with_name("pheno.txt")).column(name, **options)


@pytest.mark.parametrize(
    "written", ["1 2 0 -9 2", "1.0 2.0 0.0 -9.0 2.0", "1 2 NA nan 2", "0 1 -9 NA 1", "1 2 x 0 2"]
)
def test_case_and_control_are_read_however_a_fam_spells_them(cohort, written):
    rows = [
        f"A\t{i}  0 0\t1 {value}\r\n" for i, value in zip("pqrst", written.split(), strict=True)
    ]
    cohort.with_suffix(".fam").write_text("".join(rows))
    status = read_study(cohort).column("phenotype").astype(object).fillna("")
    assert status.tolist() == ["control", "case", "", "", "case"]


@pytest.mark.parametrize("header", ["", "FID IID y z\n", "# made on Monday\n#FID\tIID\ty\tz\n"])
@pytest.mark.parametrize("name", ["phenotype", "PHENO1"])
def test_zero_is_missing_only_in_a_case_control_phenotype(cohort, header, name):
    text = header + "C t 2 0\nA\tp  1 0.5\nA q 0 -9\nB r -9 1\nB s 2 NA\n"
    first, second = ("y", "z") if header else (name, name.removesuffix("1") + "2")
    assert_array_equal(column_of(cohort, text, first), [1, NAN, NAN, 2, 2])
    assert_array_equal(column_of(cohort, text, first, covariate=True), [1, 0, NAN, 2, 2])
    assert_array_equal(column_of(cohort, text, second), [0.5, NAN, 1, NAN, 0])


def test_a_file_of_iids_needs_no_header_either(cohort):
    text = "p 1.5\nq 2.5\nr 3.5\ns 4.5\nt 5.5\n"
    assert_array_equal(column_of(cohort, text, "phenotype"), [1.5, 2.5, 3.5, 4.5, 5.5])


def test_none_is_a_missing_category(cohort):
    text = "#IID site\np Oslo\nq NONE\nr Bern\ns Oslo\nt Bern\n"
    assert column_of(cohort, text, "site").isna().tolist() == [False, True, False, False, False]


def test_iids_that_repeat_are_told_apart_by_family(cohort):
    ids = ["A 1", "A 2", "B 1", "B 2", "C 1"]
    cohort.with_suffix(".fam").write_text("".join(f"{pair} 0 0 1 -9\n" for pair in ids))
    text = "FID IID y\n" + "".join(f"{pair} {i}.5\n" for i, pair in [*enumerate(ids)][::-1])
    assert_array_equal(column_of(cohort, text, "y"), np.arange(5) + 0.5)


def test_a_bim_may_have_exponents_and_no_centimorgans(cohort):
    cohort.with_suffix(".bim").write_text("1 a 1e+05 A G\n1 b 123456789 A G\nX c NA A G\n")
    assert read_features(cohort).annotations["position"].tolist() == [100_000, 123_456_789, 0]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--make-pgen", "out.pgen"),
        ("--make-pgen vzs psam-cols=+sid,+parents pvar-cols=+cm", "out"),
        ("--make-pgen format=2", "out.pgen"),
        ("--make-bpgen", "out.pgen"),
        ("--export A", "out.raw"),
        ("--export Av", "out.traw"),
    ],
)
def test_what_plink2_writes_holds_the_same_calls(plink2, cohort, tmp_path, options, name):
    plink2(f"--bfile cohort {options} --out out")
    study = read_study(tmp_path / name)
    features = pickle.loads(pickle.dumps(study.features))
    exported = "export" in options  # as counts of the other allele
    assert_array_equal(features.block(0, 3), 2 - CALLS if exported else CALLS)
    if name != "out.raw":
        assert features.annotations["position"].tolist() == [5, 6, 7]
    if name != "out.traw":
        status = study.column(study.tables[0].names[-1]).tolist()
        assert status == ["control", "case", "control", "case", "control"]
    if not exported:
        assert_array_equal(
            features.packed([2, 0]).codes, read_features(cohort).packed([2, 0]).codes
        )


@pytest.mark.parametrize(
    ("alt", "call", "dosage", "expected"),
    [("C", "1/1", "dosage=DS", 0.25), ("C,T", "1/2", "", 0)],
    ids=["dosages", "three alleles"],
)
def test_a_vcfs_error_gives_the_command_that_converts_it(
    plink2, tmp_path, alt, call, dosage, expected
):
    text = VCF.format(alt=alt, call=call)
    head, body = text.split("#CHROM")
    (tmp_path / "a.vcf").write_text(head + "#CHROM" + body.replace(" ", "\t"))
    with pytest.raises(ValueError, match="plink2 ") as caught:
        read_features("a.vcf")
    plink2(str(caught.value).split("plink2 ")[1].replace(".vcf", f".vcf {dosage}"))
    features = read_features("a.pgen")
    assert_allclose(features.block(0, 2).T, [[expected, 1, NAN], [1, 2, 0]], atol=1e-4)
    assert (features.packed([0]) is None) == bool(dosage)


def test_a_pgen_that_is_cut_short_is_named(plink2, tmp_path):
    plink2("--dummy 50 100 --make-pgen --out a")
    path = tmp_path / "a.pgen"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"a\.pgen is cut short"):
        read_features(path)


def test_expression_and_covariates_join_the_genotypes_with_samples_in_columns(shared_data):
    folder = shared_data / "geuvadis_chr22"
    files = [folder / "expression.bed.gz", folder / "covariates.txt.gz"]
    study = read_study(folder / "genotypes.bed", files)
    ids = list(study.features.sample_ids)
    for path, key in zip(files, (3, 0), strict=True):
        expected = pd.read_csv(path, sep=r"\s+", index_col=key)[ids].iloc[2]
        assert_allclose(study.column(expected.name), expected)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--make-rel", "k.rel"),
        ("--make-rel square0 zs", "k.rel.zst"),
        ("--make-rel bin", "k.rel.bin"),
        ("--make-rel triangle bin4", "k.rel.bin"),
        ("--make-grm-bin", "k"),
        ("--make-grm-list", "k.grm"),
        ("--make-king", "k.king"),
        ("--make-king square bin", "k.king.bin"),
    ],
)
def test_plink2s_kinship_is_lined_up_with_the_samples(plink2, tmp_path, options, name):
    calls = np.random.default_rng(0).binomial(2, 0.4, size=(60, 80)).astype(np.float32)
    people = pd.DataFrame({"fid": np.arange(60) // 2 + 1, "iid": np.arange(60) % 2 + 1}).astype(str)
    variants = {"chromosome": ["1"] * 80}
    bed_reader.to_bed("a.bed", calls, {**people.to_dict("list"), **variants})
    plink2(f"--bfile a {options} --out k")
    people.loc[0, "fid"] = "absent"
    bed_reader.to_bed("b.bed", calls[::-1].copy(), {**people[::-1].to_dict("list"), **variants})
    if "king" in name:  # Manichaikul et al. (2010), the estimate between families
        heterozygous = (calls == 1).sum(axis=1)
        squares = ((calls[:, None] - calls) ** 2).sum(axis=2)
        expected = 1 - squares / (2 * np.minimum.outer(heterozygous, heterozygous))
    else:
        frequency = calls.mean(axis=0) / 2
        scores = (calls - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))
        expected = scores @ scores.T / 80
    study = read_study("b.bed").with_kinship(name)
    assert_allclose(study.kinship, expected[:0:-1, :0:-1], atol=1e-5)
    assert "Left out 1 of 60 samples of b.bed" in study.notes[0]


def test_kinship_may_be_a_labelled_table_or_gctas_sparse_list(cohort, tmp_path):
    expected = np.eye(5)
    expected[[0, 3], [3, 0]] = 0.5
    frame = pd.DataFrame(expected, list("pqrst"), list("pqrst"))
    frame.loc[list("tsrqp"), list("qprst")].to_csv(tmp_path / "k.csv")
    (tmp_path / "k.grm.id").write_text("A p\nA q\nB r\nB s\nC t\n")
    (tmp_path / "k.grm.sp").write_text("0 0 1\n1 1 1\n2 2 1\n3 0 0.5\n3 3 1\n4 4 1\n")
    for name in ("k.csv", "k.grm.sp"):
        study = read_study(cohort).with_kinship(tmp_path / name)
        assert_array_equal(study.kinship, expected)
    assert_array_equal(study.where("phenotype", "case").kinship, np.eye(2))
    np.savetxt(tmp_path / "bare.txt", expected)
    with pytest.raises(ValueError, match="should name each sample"):
        study.with_kinship(tmp_path / "bare.txt")
    (tmp_path / "k.grm.bin").write_bytes(bytes(56))
    with pytest.raises(ValueError, match="14 values make no matrix of the 5 samples"):
        study.with_kinship(tmp_path / "k.grm.bin")


def test_bits_past_the_last_sample_are_cleared(cohort):
    expected = read_features(cohort).packed([0, 1, 2]).codes
    padded = expected.copy()
    padded[:, -1] |= 0b11111100  # the last byte holds the fifth sample alone
    cohort.write_bytes(cohort.read_bytes()[:3] + padded.tobytes())
    assert_array_equal(read_features(cohort).packed([0, 1, 2]).codes, expected)
