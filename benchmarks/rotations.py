"""A statistic under n permutations at once, for simulating true nulls on large samples.

Shuffle x and y, and then pair x's sample i with y's sample i + s (mod n). Each of the n shifts is a
uniformly random pairing. A shift moves every pair along its own diagonal of the matrix, so the
sums under all shifts are circular cross-correlations of diagonals, which FFTs give exactly.
A rejection rate varies as much over n shifts as over n independent pairings.
"""

import numpy as np
from scipy import fft

from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample
from gpudep.primitives.binned import unpacked
from gpudep.primitives.regions import smoothed_maxima
from gpudep.runtime.threads import spans
from gpudep.statistics.mgc.binning import Grid
from gpudep.statistics.mgc.grid import GridCorrelation
from gpudep.statistics.mgc.variable import MgcVariable

BAND = 64  # diagonals in one matrix product


def diagonals(matrix, band):
    """(diagonals, n) the entries (i, i + d mod n), for each d in the band."""
    rows = np.arange(len(matrix))[:, None]
    return matrix[rows, (rows + np.arange(band.start, band.stop)) % len(matrix)].T.copy()


def shifted_sums(a, b):
    """(n,) the sums of a[i, j] * b[i + s, j + s], for symmetric matrices."""
    n, spectrum = len(a), 0
    for band in spans(n // 2 + 1, BAND):
        copies = 2 - (2 * np.arange(band.start, band.stop) % n == 0)  # diagonals d and n - d
        spectrum += copies @ (fft.rfft(diagonals(a, band)).conj() * fft.rfft(diagonals(b, band)))
    return fft.irfft(spectrum, n)


def shifted_histograms(a, b, shape):
    """(n, *shape) the same for two packed matrices, by their pair of bins, in float32."""
    n, samples = len(a), np.arange(len(a))
    spectrum = np.zeros((n // 2 + 1, *shape), dtype=np.complex64)
    sides = [np.zeros((n // 2 + 1, BAND, bins), dtype=np.complex64) for bins in shape]
    for band in spans(n, BAND):
        # Reversing a conjugates its spectrum.
        for packed, side, places in zip((a, b), sides, (-samples, samples), strict=True):
            by_bin = np.zeros((side.shape[2], n), dtype=np.float32)
            for d, (values, bins) in enumerate(
                zip(*unpacked(diagonals(packed, band)), strict=True)
            ):
                by_bin[bins, places] = values
                side[:, d] = fft.rfft(by_bin).T
                by_bin[bins, places] = 0
        left, right = (side[:, : band.stop - band.start] for side in sides)
        for part in spans(len(spectrum), 8):
            spectrum[part] += left[part].mT @ right[part]
    return fft.irfft(spectrum, n, axis=0)


def _unit_matrix(measure):
    """The U-centred matrix over its norm, made in place."""
    matrix, n = measure.block(), measure.n
    effects = matrix.sum(axis=1) / (n - 2) - matrix.sum() / (2 * (n - 1) * (n - 2))
    matrix -= effects
    matrix -= effects[:, None]
    np.fill_diagonal(matrix, 0)
    matrix /= np.linalg.norm(matrix)
    return matrix


def rotator(test, x, y):
    """A function from an order for x and one for y to the statistic under their n shifts."""
    measure = Measure(kernel="gaussian" if test == "hsic" else None)
    dx, dy = (measure.of(as_sample(values, "x")) for values in (x, y))
    if test != "mgc":
        return lambda p, q: shifted_sums(_unit_matrix(dx.take(p)), _unit_matrix(dy.take(q)))
    grid = GridCorrelation(MgcVariable(dx), MgcVariable(dy), Grid())

    def rotated(p, q):
        packed = grid.x.take(p).matrix(False), grid.y.take(q).matrix(True)
        sums = shifted_histograms(*packed, (grid.x.bins, grid.y.bins))
        batches = (sums[part].astype(np.float64) for part in spans(len(sums), 256))
        return np.concatenate(
            [smoothed_maxima(h, grid.smoothing, False).statistic for h in batches]
        )

    return rotated
