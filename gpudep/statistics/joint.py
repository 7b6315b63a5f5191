"""dHSIC: the V-statistic of Pfister, Bühlmann, Schölkopf and Peters (2018), definition 2.6."""

from gpudep.primitives.inner import permuted_inner
from gpudep.runtime.arrays import Array, beside, lookup, namespace

SECONDS_PER_ENTRY = 3e-10  # of a kernel matrix, in one resample on one core


class JointStatistic:
    """dHSIC of (d, n, n) kernel matrices, as a share of `scale`, so that it is of order 1."""

    shares_work = True

    def __init__(self, kernels: Array) -> None:
        xp = namespace(kernels)
        d, n, _ = kernels.shape
        self.kernels = kernels
        self.row_means = xp.mean(kernels, axis=2)
        self.product_of_means = float(xp.prod(xp.mean(self.row_means, axis=1)))
        self.resample_seconds = SECONDS_PER_ENTRY * d * n * n
        self.resample_bytes = 32 * d * n
        unmoved = xp.tile(beside(range(n), kernels, xp.int32), (d - 1,))[None, :]
        joint, cross = (float(term[0]) for term in self._terms(unmoved))
        self.scale = abs(joint) + abs(self.product_of_means) or 1.0
        self.observed = (joint - 2 * cross + self.product_of_means) / self.scale

    def _terms(self, index: Array) -> tuple[Array, Array]:
        """The mean of the kernels' product, and the mean of the product of their row means."""
        xp = namespace(index)
        d, n, _ = self.kernels.shape
        index = xp.reshape(index, (-1, d - 1, n)) % n  # counted within each variable
        joint = permuted_inner(self.kernels[0, ...], self.kernels[1:, ...], index) / n**2
        products = self.row_means[0, :]
        for k in range(1, d):
            products = products * lookup(self.row_means[k, :], index[:, k - 1, :])
        return joint, xp.mean(products, axis=1)

    def permuted(self, index: Array) -> Array:
        """`index` is (B, (d - 1) n): a permutation for each variable but the first, end to end."""
        joint, cross = self._terms(index)
        return (joint - 2 * cross + self.product_of_means) / self.scale
