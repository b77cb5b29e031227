"""Ridge regression on one layer, averaged over the posterior of its penalty, in closed form on the principal axes."""

from dataclasses import dataclass

import numpy as np

from omicfreeze.arrays import Floats, Ints
from omicfreeze.comparators.interface import Rows
from omicfreeze.comparators.linear.basis import Basis, get_basis
from omicfreeze.comparators.linear.products import iter_row_blocks, multiply_matrix, multiply_transposed

LOG_RATIOS = np.linspace(np.log(1e-3), np.log(1e3), 19)
"""The grid of log signal-to-noise ratios. A ratio is a sample's mean squared norm over the penalty."""
LOG_PRIOR = -0.5 * ((LOG_RATIOS - np.log(0.3)) / 2) ** 2
MAX_CACHED_GROUP_SIZE = 8
"""The leverages of a group take memory quadratic in its size, so those of a larger one are computed in each fit."""


class LayerSpectrum:
    """The orthonormal axes of one layer, with the row indices of its groups. Neither depends on the outcome."""

    def __init__(self, rows: Rows, groups: Ints) -> None:
        self.basis = get_basis(rows)
        self.norms = np.sqrt(self.basis.spectrum[:-1], dtype=np.float64)
        self.mean_square = float(self.norms @ self.norms) / len(self.basis.coordinates) or 1.0
        self.signal = np.exp(LOG_RATIOS)[:, None] * self.norms**2 / self.mean_square
        self.shrinkage = self.signal / (1 + self.signal)
        """`[ratio, axis]`: the fraction of each least-squares coefficient that a fit keeps."""
        codes, sizes = np.unique(groups[self.basis.present], return_inverse=True, return_counts=True)[1:]
        order = np.argsort(codes, kind="stable")
        self.group_count = len(sizes)
        self.group_rows = [order[sizes[codes[order]] == size].reshape(-1, size) for size in np.unique(sizes)]
        self.leverages = {
            indices.shape[1]: self._compute_leverages(indices)
            for indices in self.group_rows
            if indices.shape[1] <= MAX_CACHED_GROUP_SIZE
        }

    def _compute_leverages(self, indices: Ints) -> Floats:
        """Return the hat matrix's blocks `[ratio, group, sample, sample]` for the groups `indices[group, sample]`."""
        size, weights = indices.shape[1], self.shrinkage / self.norms**2
        leverages = np.empty((len(weights), len(indices), size, size))
        for block in iter_row_blocks(len(indices), size**2 * len(self.norms)):
            coordinates = self.basis.coordinates[indices[block], :-1].astype(np.float64)
            leverages[:, block] = np.tensordot(weights, coordinates[:, :, None] * coordinates[:, None], (1, 3))
        return leverages

    def project_targets(self, targets: Floats) -> Floats:
        return multiply_transposed(self.basis.coordinates[:, :-1], targets) / self.norms[:, None]

    def predict_out_of_group(self, mixtures: Floats, targets: Floats, projected: Floats) -> Floats:
        """Return leave-one-group-out predictions `[fit, sample, output]` of the centred `targets`.

        A fit's shrinkage is the mean over the grid with the weights `mixtures[fit, ratio]`. `projected` is the result
        of `project_targets`.
        """
        shrinkage, coordinates = mixtures @ self.shrinkage, self.basis.coordinates[:, :-1]
        slopes = np.hstack(list((shrinkage / self.norms)[:, :, None] * projected))
        residuals = targets - multiply_matrix(coordinates, slopes).reshape(len(targets), len(mixtures), -1).swapaxes(
            0, 1
        )
        for indices in self.group_rows:
            size = indices.shape[1]
            complement = np.eye(size) - 1 / len(targets)
            if size in self.leverages:
                systems, values = complement - np.tensordot(mixtures, self.leverages[size], 1), residuals[:, indices]
                residuals[:, indices] = values / systems if size == 1 else np.linalg.solve(systems, values)
                continue
            for block in iter_row_blocks(len(indices), size * max(size, len(self.norms))):
                rows = indices[block]
                axes = coordinates[rows] / self.norms
                for fit, fractions in enumerate(shrinkage):
                    residuals[fit, rows] = np.linalg.solve(
                        complement - axes * fractions @ axes.mT, residuals[fit, rows]
                    )
        return np.asarray(targets - residuals)

    def compute_out_of_group_means(self, targets: Floats) -> Floats:
        means = np.empty_like(targets)
        for indices in self.group_rows:
            means[indices] = -targets[indices].sum(axis=1, keepdims=True) / (len(targets) - indices.shape[1])
        return means


@dataclass(frozen=True, eq=False)
class LayerRidge:
    """A fit without an intercept. It scores 0 for a sample that lacks the layer."""

    spectrum: LayerSpectrum
    coefficients: Floats
    """Shape (outputs, axes of the basis)."""
    out_of_group: Floats
    """Each training sample's score from a fit without its group."""
    ratio: float
    """The geometric posterior mean of the signal-to-noise ratio."""
    unexplained: float
    """The fraction of variance that `out_of_group` leaves, among the samples that have the layer."""

    @property
    def basis(self) -> Basis:
        return self.spectrum.basis


def fit_layer_ridge(rows: Rows, groups: Ints, all_targets: Floats) -> LayerRidge:
    """Fit the one layer of `rows`.

    Penalties are weighted by restricted likelihood. With several samples in a group, that would mistake identifying a
    group for predicting its outcome, so the leave-one-group-out error takes its place.
    """
    spectrum = rows.get_or_compute(("spectrum", *rows.layers), lambda: LayerSpectrum(rows, groups))
    present = spectrum.basis.present
    targets = all_targets[present] - all_targets[present].mean(axis=0)
    total, projected = float((targets**2).sum()), spectrum.project_targets(targets)
    coefficients, scores = np.zeros((targets.shape[1], len(projected) + 1)), np.zeros_like(all_targets)
    if spectrum.group_count < 3 or total < 1e-12:
        return LayerRidge(spectrum, coefficients, scores, 0.0, 1.0)
    signal, shrinkage = spectrum.signal, spectrum.shrinkage
    if spectrum.group_count < len(targets):
        predictions = spectrum.predict_out_of_group(np.eye(len(LOG_RATIOS)), targets, projected)
        errors = ((targets - predictions) ** 2).sum(axis=(1, 2))
        deviances = spectrum.group_count * np.log(errors)
    else:
        errors = np.maximum(total - shrinkage @ (projected**2).sum(axis=1), 1e-9 * total)
        deviances = (len(targets) - 1) * np.log(errors) + np.log1p(signal).sum(axis=1)
    # Class indicators sum to one, so one of them adds no information.
    log_posterior = LOG_PRIOR - max(targets.shape[1] - 1, 1) * deviances / 2
    posterior = np.exp(log_posterior - log_posterior.max())
    posterior /= posterior.sum()
    coefficients[:, :-1] = projected.T * (posterior @ shrinkage / spectrum.norms)
    predictions = spectrum.predict_out_of_group(posterior[None], targets, projected)[0]
    scores[present] = predictions - spectrum.compute_out_of_group_means(targets)
    unexplained = float(((targets - scores[present]) ** 2).sum()) / total
    return LayerRidge(spectrum, coefficients, scores, float(np.exp(posterior @ LOG_RATIOS)), unexplained)
