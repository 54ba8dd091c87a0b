"""Programs: compact sets of correlated features, found without labels and without a given `k`.

The search runs on the correlation matrix. It grows a program from the most strongly correlated
features, removes what that program explains, and repeats. So a program of five genes in one cell
of 250 is found, although its variance is below that of the noise in a principal component analysis.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg.blas import sger

from gi_keras.clustering.partition import compute_covariances
from gi_keras.clustering.screening import MAX_SEARCH_FEATURES, screen_features

MAX_PROGRAMS = 63
MAX_SEEDS = 200
NEIGHBOUR_COUNT, SEED_SIZE = 20, 5
GROWTH_ITERATIONS, MERGE_ITERATIONS, REASSIGNMENT_ITERATIONS = 5, 2, 4
FAMILY_WISE_ERROR_RATE = 0.05
# The central members correlate at least this much with the rest of their program.
MIN_CORRELATION = 0.2
# A member's correlation, less one standard error, is at least this fraction of the central ones'.
CORE_FRACTION = 0.6
# A program is complete if its weakly correlated features number at most this multiple of its core.
MAX_TAIL_RATIO = 2
# The square root of the effective number of rows that a program's correlations rest on.
MIN_SUPPORT = 3.5
# Programs whose underlying factors correlate more than this are one.
MAX_FACTOR_CORRELATION = 0.9
# A feature is on or off if this fraction of its cells is at its minimum.
MIN_INACTIVE_FRACTION = 0.25


class Program(NamedTuple):
    """A group of features.

    Attributes:
        features: The members' indices.
        weights: Their signed weights in the program's value.
        is_complete: Whether it has all features that follow it. Otherwise these fade gradually
            into noise, as a cell type's genes do, and the members are only the core.
    """

    features: np.ndarray
    weights: np.ndarray
    is_complete: bool = False

    def compute_value(self, u: np.ndarray) -> np.ndarray:
        return u.take(self.features, axis=1) @ self.weights.astype(u.dtype)


def has_signed_features(u: np.ndarray) -> bool:
    """Returns whether a feature may join a program with a negative weight.

    It may not where most features are on or off, as genes are in cells. There a negative
    correlation means that two programs exclude each other.
    """
    return bool(2 * find_continuous_features(u).sum() >= u.any(axis=0).sum())


def find_continuous_features(u: np.ndarray) -> np.ndarray:
    """Returns a mask of the features that are not on or off."""
    return (u == u.min(axis=0)).mean(axis=0) < MIN_INACTIVE_FRACTION


def find_programs(u: np.ndarray, is_signed: bool) -> list[Program]:
    """Returns disjoint programs of the standardized features `u`, strongest first."""
    (n, d), columns, searched = u.shape, np.arange(u.shape[1]), u
    if n < 8 or d < 2:
        return []
    if d > MAX_SEARCH_FEATURES:
        columns = screen_features(u, np.ones(d, "float32"), MAX_SEARCH_FEATURES)
        searched = u.take(columns, axis=1)
    search = _ProgramSearch(searched, is_signed)
    programs = search.reassign_features(search.grow_programs())
    for _ in range(MERGE_ITERATIONS):
        programs = search.reassign_features(search.merge_duplicates(programs))
    for iteration in range(REASSIGNMENT_ITERATIONS):
        programs = search.reassign_features(programs, blocked_direction=(-1) ** iteration)
    programs = [
        program._replace(features=columns[program.features])
        for program in programs
        if _compute_support(searched, program) > search.min_support
    ]
    return _add_remaining_members(u, programs, is_signed) if programs else []


class _ProgramSearch:
    """Holds the correlation matrix of the searched features."""

    def __init__(self, u: np.ndarray, is_signed: bool) -> None:
        self.u, self.is_signed = u, is_signed
        self.correlations = (u.T @ u / len(u)).astype("float32", copy=False)
        # Two identical Gaussian features have a support of `sqrt(n / 3)`.
        self.min_support = min(MIN_SUPPORT, 0.35 * np.sqrt(len(u)))
        self.min_significant = _compute_critical_correlation(len(u), u.shape[1])

    def grow_programs(self) -> list[Program]:
        """Returns programs that may overlap."""
        (n, d), residuals = self.u.shape, self.correlations.copy()
        signs = np.sign(self.correlations) if self.is_signed else self.correlations > 0
        strengths = signs * self.correlations
        np.fill_diagonal(strengths, -1)
        count = min(NEIGHBOUR_COUNT, d - 1)
        neighbours = np.argpartition(-strengths, count - 1, axis=1)[:, :count].copy()
        neighbour_signs = np.take_along_axis(signs, neighbours, axis=1)
        min_link = max(_compute_critical_correlation(n, d**2), MIN_CORRELATION / 2)
        programs: list[Program] = []
        is_untried = np.ones(d, bool)
        for _ in range(MAX_SEEDS):
            links = np.take_along_axis(residuals, neighbours, axis=1) * neighbour_signs
            deviations = np.sqrt(residuals.diagonal().clip(1e-3))
            links = links * (links > min_link * deviations[:, None] * deviations[neighbours])
            scores = np.square(np.sort(links, axis=1)[:, 1 - SEED_SIZE :]).sum(axis=1) * is_untried
            seed = scores.argmax()
            if not scores[seed] or len(programs) == MAX_PROGRAMS:
                break
            order = np.argsort(-links[seed])[: SEED_SIZE - 1]
            order = order[links[seed, order] >= CORE_FRACTION * links[seed].max()]
            members = np.r_[seed, neighbours[seed, order]]
            is_untried[seed] = False
            program = self._grow(
                residuals, Program(members, np.r_[1, neighbour_signs[seed, order]])
            )
            if program is None:
                continue
            loadings = _compute_loadings(residuals, program)[0]
            # Features that are off where the program is on keep their own correlations.
            loadings = loadings if self.is_signed else loadings.clip(0)
            residuals = sger(-1, loadings, loadings, a=residuals.T, overwrite_a=True).T
            if _compute_support(self.u, program) > self.min_support:
                programs.append(program)
        return programs

    def _grow(self, residuals: np.ndarray, program: Program) -> Program | None:
        for _ in range(GROWTH_ITERATIONS):
            partial = _compute_loadings(residuals, program)[1]
            marginal = _compute_loadings(self.correlations, program)[1]
            grown = self._select_core(np.where(partial * marginal > 0, partial, 0))
            if grown is None:
                return None
            program = grown
        return program

    def _select_core(self, correlations: np.ndarray) -> Program | None:
        """Returns the program of the features whose `correlations` are close to the highest."""
        strengths = _get_strengths(correlations, self.is_signed)
        central = np.partition(strengths, -2)[-2]
        if central < max(MIN_CORRELATION, self.min_significant):
            return None
        threshold = max(_compute_core_threshold(central, len(self.u)), self.min_significant)
        features = np.flatnonzero(strengths >= threshold)
        return Program(features, correlations[features])

    def reassign_features(
        self, programs: list[Program], blocked_direction: int = 0
    ) -> list[Program]:
        """Gives each feature to the program that it correlates with most, if it is in its core.

        Two partners in different programs would swap them forever. A `blocked_direction` of 1 or
        -1 prevents that: it forbids moves to a later, or to an earlier, program.
        """
        if not programs:
            return []
        correlations = np.array([_compute_loadings(self.correlations, p)[1] for p in programs])
        best = _get_strengths(correlations, self.is_signed).argmax(axis=0)
        for index, (features, _, _) in enumerate(programs):
            best[features[np.sign(best[features] - index) == blocked_direction]] = index
        cores = (self._select_core(row * (best == i)) for i, row in enumerate(correlations))
        return [core for core in cores if core is not None]

    def merge_duplicates(self, programs: list[Program]) -> list[Program]:
        """Drops each program whose factor is that of an earlier one, which gets its features."""
        kept: list[Program] = []
        for program in programs:
            if all(self._correlate_factors(program, p) < MAX_FACTOR_CORRELATION for p in kept):
                kept.append(program)
        return kept

    def _correlate_factors(self, first: Program, second: Program) -> float:
        """Returns the correlation of two values, corrected for the noise in their members."""

        def compute_mean_link(a: Program, b: Program) -> float:
            weights = np.outer(a.weights, b.weights) * (a.features[:, None] != b.features)
            links = self.correlations[np.ix_(a.features, b.features)]
            return (weights * links).sum() / np.square(weights).sum()

        within = compute_mean_link(first, first) * compute_mean_link(second, second)
        correlation = compute_mean_link(first, second) / np.sqrt(max(within, 1e-12))
        return abs(correlation) if self.is_signed else correlation


def _add_remaining_members(
    u: np.ndarray, programs: list[Program], is_signed: bool
) -> list[Program]:
    """Adds the core features that were not searched, and all members of a complete program."""
    n, d = u.shape
    correlations = compute_covariances(u, np.stack([p.compute_value(u) for p in programs], axis=1))
    strengths = _get_strengths(correlations, is_signed)
    best = strengths.argmax(axis=1)
    for program in programs:
        best[program.features] = -1
    min_significant, extended = _compute_critical_correlation(n, d * len(programs)), []
    for index, program in enumerate(programs):
        candidates = np.flatnonzero((best == index) & (strengths[:, index] > min_significant))
        threshold = _compute_core_threshold(np.sort(np.abs(program.weights))[-2], n)
        is_core = strengths[candidates, index] >= threshold
        is_complete = (~is_core).sum() <= MAX_TAIL_RATIO * (len(program.features) + is_core.sum())
        if is_complete:
            is_core |= strengths[candidates, index] >= MIN_CORRELATION
        features = np.r_[program.features, candidates[is_core]]
        extended.append(Program(features, correlations[features, index], bool(is_complete)))
    return extended


def _compute_loadings(covariances: np.ndarray, program: Program) -> tuple[np.ndarray, np.ndarray]:
    """Returns each feature's covariance with the standardized value, and its correlation.

    A member's correlation is that with the value of the other members.
    """
    members, weights = program.features, program.weights.astype("float32")
    variances = covariances.diagonal().clip(1e-3)
    products = weights @ covariances[members]
    variance = max(products[members] @ weights, 1e-6)
    correlations = products / np.sqrt(variance * variances)
    own_terms = weights * covariances.diagonal()[members]
    rest_variances = (variance - weights * (2 * products[members] - own_terms)).clip(1e-6)
    rest_products = products[members] - own_terms
    correlations[members] = rest_products / np.sqrt(rest_variances * variances[members])
    return products / np.sqrt(variance), correlations.clip(-1, 1)


def _compute_support(u: np.ndarray, program: Program) -> float:
    """Returns the self-normalized sum of the members' products: 1 if one row causes them all."""
    terms = u.take(program.features, axis=1) * program.weights.astype("float32")
    products = (np.square(terms.sum(axis=1)) - np.square(terms).sum(axis=1)).astype("float64")
    return products.sum() / (np.linalg.norm(products) + 1e-12)


def _compute_core_threshold(central_correlation: float, row_count: int) -> float:
    return min(CORE_FRACTION * central_correlation + row_count**-0.5, central_correlation)


def _compute_critical_correlation(row_count: int, test_count: int) -> float:
    t = stats.t.isf(FAMILY_WISE_ERROR_RATE / (2 * test_count), row_count - 2)
    return float(t / np.sqrt(row_count - 2 + t**2))


def _get_strengths(correlations: np.ndarray, is_signed: bool) -> np.ndarray:
    return np.abs(correlations) if is_signed else correlations
