"""Matrices with annotation inside them, and numbers as R writes them."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpudep.io import read_features, read_gene_sets, read_metadata, read_study

# Each holds the genes a and b in the samples s1, s2 and s3. A bar stands for a tab.
MATRICES = {
    "featureCounts.txt": """# Program:featureCounts v2.0.1; Command:"featureCounts" "-a" "g.gtf"
Geneid|Chr|Start|End|Strand|Length|s1|s2|s3
a|chr1;chr1|101;300|200;400|+;+|201|1|2|3
b|chr2|1e+05|100500|-|501|4|5|6""",
    "featureCounts_extra.txt": """Geneid|Chr|Start|End|Strand|Length|gene_name|s1|s2|s3
a|chr1|101|400|+|201|A|1|2|3
b|chr2|100000|100500|-|501|B|4|5|6""",
    "tensorqtl.bed.gz": """#chr|start|end|phenotype_id|s1|s2|s3
chr1|100|400|a|1|2|3
chr2|99999|100500|b|4|5|6""",
    "qtltools.bed": """#Chr|start|end|pid|gid|strand|s1|s2|s3
chr1|100|400|a|7|+|1|2|3
chr2|99999|100500|b|8|-|4|5|6""",
    "1.2.gct": "#1.2\n2|3\nName|Description|s1|s2|s3\na|7|1|2|3\nb|8|4|5|6",
    "1.3.gct": """#1.3
2|3|2|1
id|symbol|entrez|s1|s2|s3
dose|na|na|10|-666|30
a|A|7|1|2|3
b|B|8|4|5|6""",
    "GSE1_series_matrix.txt.gz": """!Series_title|"A study, with commas"

!Sample_geo_accession|"s1"|"s2"|"s3"
!Sample_characteristics_ch1|"dose: 10"|"sex: F"|"dose: 30"
!series_matrix_table_begin
"ID_REF"|"s1"|"s2"|"s3"
"a"|1|2|3
"b"|4|5|6
!series_matrix_table_end""",
    "biom.tsv": "# Constructed from biom file\n#OTU ID|s1|s2|s3|taxonomy\na|1|2|3|k; p\nb|4|5|6|k",
    "htseq.tsv": "|s1|s2|s3\na|1|2|3\nb|4|5|6\n__no_feature|9|9|8\n__ambiguous|7|0|1",
    "star.tab": "gene|s1|s2|s3\nN_unmapped|9|9|8\nN_noFeature|7|0|1\na|1|2|3\nb|4|5|6",
    "rsem.tsv": "gene_id|length|effective_length|s1|s2|s3\na|90|80.5|1|2|3\nb|70|60.5|4|5|6",
}


def write(path, text):
    content = (text.replace("|", "\t") + "\n").encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("with_metadata", [False, True])
def test_annotation_is_neither_a_sample_nor_a_feature(tmp_path, name, with_metadata):
    path = write(tmp_path / name, MATRICES[name])
    if with_metadata:
        samples = write(tmp_path / "samples.tsv", "id|y\ns3|1\ns1|2\ns2|3")
        features = read_study(path, samples).features
    else:
        features = read_features(path, features_in="rows")
    assert features.names.tolist() == ["a", "b"]
    assert features.sample_ids.tolist() == ["s1", "s2", "s3"]
    assert_array_equal(features.block(0, 2).T, [[1, 2, 3], [4, 5, 6]])
    if "chr1" in MATRICES[name]:
        places = [features.annotations[key].tolist() for key in ("chromosome", "position", "end")]
        assert places == [["chr1", "chr2"], [101, 100_000], [400, 100_500]]


@pytest.mark.parametrize("name", ["1.3.gct", "GSE1_series_matrix.txt.gz"])
def test_a_matrix_brings_what_it_says_about_its_samples(tmp_path, name):
    study = read_study(write(tmp_path / name, MATRICES[name]))
    assert_array_equal(study.column("dose"), [10, np.nan, 30])


@pytest.mark.parametrize("name", ["1.2.gct", "GSE1_series_matrix.txt.gz"])
def test_a_matrix_that_lacks_its_last_line_is_cut_short(tmp_path, name):
    with pytest.raises(ValueError, match="cut short"):
        read_features(write(tmp_path / name, MATRICES[name].rpartition("\n")[0]))


def test_a_column_about_the_features_can_name_them(tmp_path):
    features = read_features(write(tmp_path / "a.gct", MATRICES["1.3.gct"]), feature_names="symbol")
    assert features.names.tolist() == ["A", "B"]
    assert features.annotations["original_name"].tolist() == ["a", "b"]


@pytest.mark.parametrize("first", ["sample-id", "#SampleID", "id"])
def test_qiime_metadata_has_comments_types_and_short_rows(tmp_path, first):
    text = f"""# a remark
{first}|site|ph
#q2:types|categorical|numeric
#q2:missing||INSDC:missing
s1|1|6.5
# another
s2|2|not collected
s3|2"""
    table = read_metadata(write(tmp_path / "samples.tsv", text))
    assert table.column("site").tolist() == ["1", "2", "2"]
    assert_array_equal(table.column("ph"), [6.5, np.nan, np.nan])


@pytest.mark.parametrize(
    ("banner", "entries", "expected"),
    [
        ("coordinate integer", "2 2 2\n1 1 1e+05\n2e+00 2 3", [[100_000, 0], [0, 3]]),
        ("coordinate integer", "2 2 2\n1 1 2.5\n2 2 3000000000", [[2.5, 0], [0, 3e9]]),
        ("coordinate real", "2 2 2\n1 1 1e308\n2 2 0.5", [[np.nan, 0], [0, 0.5]]),
        ("coordinate integer", "2 2 2\n1 1 NA\n2 2 -2147483648", [[np.nan, 0], [0, np.nan]]),
        ("coordinate float", "2  2 1\n 1\t2  .5 \n", [[0, 0.5], [0, 0]]),
        ("coordinate integer", "2 2 2\r1 1 4\r2 2 3", [[4, 0], [0, 3]]),
        ("coordinate pattern", "2 2 1\n2 1", [[0, 0], [1, 0]]),
        ("array real", "2 2\n1\n2\n3\n4", [[1, 3], [2, 4]]),
    ],
)
def test_matrix_market_values_are_read_whatever_the_banner_says(
    tmp_path, banner, entries, expected
):
    write(tmp_path / "matrix.mtx", f"%%MatrixMarket matrix {banner} general\n%\n{entries}")
    write(tmp_path / "genes.tsv", "a\nb")
    write(tmp_path / "barcodes.tsv", "s1\ns2")
    assert_array_equal(read_features(tmp_path).block(0, 2).toarray().T, expected)


def test_gene_sets_lose_their_weights_and_several_files_are_joined(tmp_path):
    weighted = write(tmp_path / "a.gmt", "one||TP53,1.0|MYC,0.25|")
    plain = write(tmp_path / "b.gmt", "two|na|1,2-diol|7157")
    assert read_gene_sets(weighted, plain) == {"one": ["TP53", "MYC"], "two": ["1,2-diol", "7157"]}
