"""Whether a few samples dominate a sum. If they do, it is far from normal, and limit laws fail."""

from gpudep.runtime.arrays import Array, namespace


def concentration(weights: Array, counts: Array | None = None) -> Array:
    """Σw² / (Σw)² of (..., n) weights that are not negative, or 0 where all are 0.

    Its inverse is Kish's effective number of samples: n if all weigh the same, and k if only k
    have any weight. Each weight stands for `counts` samples, if not for one.
    """
    xp = namespace(weights)
    masses = weights if counts is None else weights * counts
    total = xp.sum(masses, axis=-1, keepdims=True)
    total = xp.where(total > 0, total, xp.ones_like(total))
    return xp.vecdot(masses / total, weights / total)
