"""Simulated genotypes of families and populations, and PLINK files of them."""

import numpy as np
import pandas as pd


def families(rng, n, frequencies, size=4):
    """(n, SNPs) int8, in sibships. `frequencies` is (SNPs,), or (families, SNPs)."""
    shape = (n // size, 1, np.shape(frequencies)[-1])
    frequencies = np.broadcast_to(np.atleast_2d(frequencies)[:, None], shape)
    copies = np.zeros((n // size, size, shape[2]), dtype=np.int8)
    for _ in ("father", "mother"):
        first, second = (rng.random(shape, dtype=np.float32) < frequencies for _ in range(2))
        copies += np.where(rng.integers(2, size=copies.shape, dtype=bool), first, second)
    return copies.reshape(n, -1)


def polygenic(rng, genotypes, heritability):
    """A trait of variance 1, to which every SNP adds."""
    genetic = genotypes @ rng.normal(size=genotypes.shape[1]).astype(np.float32)
    genetic = (genetic - genetic.mean()) / genetic.std()
    noise = rng.normal(size=len(genotypes))
    return np.sqrt(heritability) * genetic + np.sqrt(1 - heritability) * noise


def sibling_kinship(n, size=4):
    return (np.kron(np.eye(n // size), np.ones((size, size))) + np.eye(n)) / 2


def write_bed(path, genotypes, chromosomes, sex=0):
    """The values count allele A. Samples are s0, s1... and SNPs rs0, rs1..."""
    n, count = genotypes.shape
    codes = np.zeros((count, -(-n // 4) * 4), dtype=np.uint8)
    codes[:, :n] = np.select([k == genotypes.T for k in range(3)], np.uint8([3, 2, 0]), np.uint8(1))
    packed = codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    path.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    ids = [f"s{i}" for i in range(n)]
    names = [f"rs{j}" for j in range(count)]
    tables = {
        ".fam": [ids, ids, 0, 0, sex, -9],
        ".bim": [chromosomes, names, 0, 1000 * np.arange(1, count + 1), "A", "G"],
    }
    for suffix, columns in tables.items():
        table = pd.DataFrame(dict(enumerate(columns)))
        table.to_csv(path.with_suffix(suffix), sep="\t", header=False, index=False)
    return path.with_suffix(".bed")
