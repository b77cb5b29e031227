"""Estimate the variances of a sum of Gaussian processes by marginal likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from omicfreeze.arrays import Floats

PRIOR_MEAN = np.log(0.25)
PRIOR_SD = 2.0
"""Of the normal prior on each log variance. Without it, a small cohort gives most layers a variance of exactly 0."""
MAX_LOG_STEP = 1.5
TOLERANCE = 0.02
"""The search stops when a step's predicted gain in log-likelihood is below this value."""
MAX_ITERATIONS = 30
MIN_LOG_VARIANCE = np.log(1e-6)


def invert_positive_definite(matrix: Floats) -> Floats:
    """Invert `matrix` by Cholesky factorisation, in a third of the time of a general inverse."""
    if not matrix.size:
        return matrix
    lower = lapack.dpotri(lapack.dpotrf(matrix, lower=True)[0], lower=True, overwrite_c=True)[0]
    inverse: Floats = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The covariance of each Gaussian process: dense on the `leading` axes, and diagonal on the `trailing` ones."""

    leading: Floats
    trailing: Floats
    counts: Floats
    """The multiplicity of each trailing axis."""

    def estimate_variances(self, targets: Floats, squares: Floats) -> Floats:
        """Return the MAP variances, from `targets` on the leading axes and sums of `squares` on the trailing ones.

        Uses Newton's method on the log variances, with the average information (Gilmour, Thompson and Cullis 1995).
        """
        count, output_count = len(self.leading), targets.shape[1]
        flat, log_variances = self.leading.reshape(count, -1), np.full(count, PRIOR_MEAN)
        for _ in range(MAX_ITERATIONS):
            variances = np.exp(log_variances)
            precision = invert_positive_definite((variances @ flat).reshape(self.leading.shape[1:]))
            weights = precision @ targets
            parts = variances[:, None, None] * (self.leading @ weights)
            totals = variances @ self.trailing
            fractions = variances[:, None] * self.trailing / totals
            gradient = (parts * weights).sum(axis=(1, 2)) - output_count * variances * (flat @ precision.ravel())
            gradient = (gradient + fractions @ (squares / totals - output_count * self.counts)) / 2
            information = parts.reshape(count, -1) @ (precision @ parts).reshape(count, -1).T
            information = (information + fractions * (squares / totals) @ fractions.T) / 2
            # Where the gradient is negative, the average information understates the curvature on the log scale.
            information += np.diag(np.maximum(-gradient, 0) + PRIOR_SD**-2)
            gradient -= (log_variances - PRIOR_MEAN) / PRIOR_SD**2
            step = np.linalg.solve(information, gradient)
            damped_step = step / max(np.abs(step).max() / MAX_LOG_STEP, 1)
            log_variances = np.maximum(log_variances + damped_step, MIN_LOG_VARIANCE)
            if gradient @ step < 2 * TOLERANCE:
                break
        return np.asarray(np.exp(log_variances))
