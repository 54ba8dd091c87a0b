"""The groups of one regime: chooses between a compact and a full partition, and chooses `k`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gi_keras.clustering.compact import MAX_GROUPS, MAX_SINGLETONS, build_compact_partition
from gi_keras.clustering.partition import (
    Partition,
    Subpartition,
    compute_covariances,
    find_partition,
    join_subpartitions,
    standardize,
)
from gi_keras.clustering.programs import Program, find_programs
from gi_keras.clustering.relevance import (
    MIN_LABELLED_ROWS,
    MIN_NEGATIVE_LOG_P,
    compute_label_basis,
    compute_negative_log_p,
)
from gi_keras.clustering.supervised import Refinement

# With fewer groups, programs predict much worse than groups that the label has packed.
MIN_COMPACT_GROUPS = 9
# The value of a group of more independent features than this says almost nothing of each.
MAX_INDEPENDENT_MEMBERS = 20


@dataclass
class RegimeGroups:
    """A regime's partition. The other attributes are `(k,)`.

    Attributes:
        partition: The weights of the unassigned features are 0.
        is_relevant: Whether each group is associated with the label.
        is_unassigned: Marks the group of the features that belong nowhere, if there is one.
        noise: The standard deviation of the noise that training adds to each value. See `packing`.
    """

    partition: Partition
    is_relevant: np.ndarray
    is_unassigned: np.ndarray
    noise: np.ndarray


class GroupSearch:
    """Partitions the standardized rows `u` of a regime.

    Args:
        u: `(n, d)`.
        y: From `encode_labels`, or `None`.
        is_signed: See `has_signed_features`.
        has_omitted_features: Whether the table has further features, which must be unassigned.
    """

    def __init__(
        self, u: np.ndarray, y: np.ndarray | None, is_signed: bool, has_omitted_features: bool
    ) -> None:
        self.u, self.is_signed, self.has_omitted_features = u, is_signed, has_omitted_features
        has_labels = y is not None and len(u) >= MIN_LABELLED_ROWS and np.ptp(y, axis=0).any()
        self.y = y if has_labels else None

    @cached_property
    def programs(self) -> list[Program]:
        return find_programs(self.u, self.is_signed)

    @cached_property
    def in_program(self) -> np.ndarray:
        mask = np.zeros(self.u.shape[1], bool)
        for program in self.programs:
            mask[program.features] = True
        return mask

    @cached_property
    def is_modular(self) -> bool:
        """Whether all programs are complete, and so true modules."""
        return all(program.is_complete for program in self.programs)

    @cached_property
    def loose_features(self) -> np.ndarray:
        """The indices of the features that vary, but belong to no program."""
        return np.flatnonzero(~self.in_program & self.u.any(axis=0))

    @cached_property
    def label_basis(self) -> np.ndarray:
        assert self.y is not None
        return compute_label_basis(self.y)

    @cached_property
    def negative_log_p(self) -> np.ndarray:
        return compute_negative_log_p(self.u, self.label_basis)

    def find_groups(self, num_groups: int | None, num_selected: int | None) -> RegimeGroups:
        """With `num_groups=None`, returns as many groups as the table needs."""
        u, d = self.u, self.u.shape[1]
        noise_variance, is_compact = np.zeros(d), False
        if num_groups is not None and num_groups >= d:
            partition = find_partition(u, num_groups)
        elif is_compact := self._is_compact(num_groups, num_selected):
            partition, noise_variance = build_compact_partition(
                u, self.y, self.programs, num_groups, num_selected
            )
        elif num_groups is None:
            return self._find_automatic_groups(num_selected)
        else:
            partition = self._initialize(num_groups)
            if self.y is not None:
                refinement = self._test(partition)
                partition, noise_variance = refinement.rebuild(
                    num_groups, num_selected, self.in_program & self.is_modular
                )
        is_relevant = self._find_relevant_groups(partition, by_values_only=is_compact)
        is_unassigned = np.zeros(partition.num_groups, bool)
        if is_compact:
            is_unassigned[-1] = True
        elif partition.num_groups < d:
            partition, is_unassigned = self._collect_unassigned(
                partition, is_relevant, num_selected
            )
        noise = np.sqrt(partition.propagate_variance(noise_variance))
        return RegimeGroups(partition, is_relevant, is_unassigned, noise)

    def _is_compact(self, num_groups: int | None, num_selected: int | None) -> bool:
        program_count, loose_count = len(self.programs), len(self.loose_features)
        if not program_count:
            return False
        if num_groups is None:
            return self.has_omitted_features or program_count + loose_count >= MAX_GROUPS
        if self.y is not None and num_groups < min(program_count + 1, MIN_COMPACT_GROUPS):
            return False
        if self.has_omitted_features:
            return True
        if self.y is not None and num_selected and len(self.u) < self.u.shape[1]:
            return False  # On few rows, packing makes better use of a fixed number of groups.
        if num_groups <= program_count and self.is_modular:
            return False  # The unassigned group would take the place of a true module.
        spare_count = num_groups - program_count if self.y is None else 0
        return loose_count > max(MAX_GROUPS, MAX_INDEPENDENT_MEMBERS * spare_count)

    def _initialize(self, num_groups: int) -> Partition:
        """Returns the programs and the loose features if they fill `num_groups`, else k-means."""
        u, loose, spare_count = self.u, self.loose_features, num_groups - len(self.programs)
        if not self.programs or not 0 <= spare_count <= len(loose):
            return find_partition(u, num_groups)
        parts = [Subpartition.from_members(p.features, p.weights) for p in self.programs]
        if spare_count:
            parts.append(Subpartition(loose, find_partition(u[:, loose], spare_count)))
        partition = join_subpartitions(parts, u.shape[1], num_groups)
        if not spare_count:
            covariances = compute_covariances(u[:, loose], partition.compute_values(u))
            partition.groups[loose] = np.abs(covariances).argmax(axis=1)
            partition.weights[loose] = covariances[np.arange(len(loose)), partition.groups[loose]]
        return partition.normalize_weights(u)

    def _find_automatic_groups(self, num_selected: int | None) -> RegimeGroups:
        """Gives a group to each program, and to each feature that needs its own."""
        u, d, singletons = self.u, self.u.shape[1], self.loose_features
        max_singletons = MAX_SINGLETONS if self.programs else MAX_GROUPS - 1
        if self.y is not None and len(singletons) > max_singletons:
            singletons = singletons[self.negative_log_p[singletons] > MIN_NEGATIVE_LOG_P]
        min_count = num_selected or 1
        if len(singletons) >= MAX_GROUPS:
            count = MAX_GROUPS if self.y is None else MAX_SINGLETONS + 1
            return self.find_groups(max(count, min_count + 1), num_selected)
        parts = [Subpartition.from_members(p.features, p.weights) for p in self.programs]
        parts += map(Subpartition.from_members, singletons)
        has_unassigned = self.has_omitted_features or self.in_program.sum() + len(singletons) < d
        count = len(parts) + has_unassigned
        partition = join_subpartitions(parts, d, count).normalize_weights(u)
        if self.y is not None:
            refinement = self._test(partition)
            if (count := refinement.count_required_groups()) > MAX_GROUPS:
                return self.find_groups(MAX_GROUPS, num_selected)
            partition, _ = refinement.rebuild(
                count, num_selected, self.in_program & self.is_modular
            )
        is_unassigned = partition.sum_by_group(np.abs(partition.weights)) == 0
        if count < 2 or count - is_unassigned.sum() < min_count:
            return self.find_groups(max(min_count, 2), num_selected)
        is_relevant = self._find_relevant_groups(partition, by_values_only=False)
        return RegimeGroups(partition, is_relevant, is_unassigned, np.zeros(count))

    def _test(self, partition: Partition) -> Refinement:
        assert self.y is not None
        return Refinement(partition, self.u, self.y, self.label_basis, self.negative_log_p)

    def _find_relevant_groups(self, partition: Partition, by_values_only: bool) -> np.ndarray:
        if self.y is None:
            return np.zeros(partition.num_groups, bool)
        values = standardize(partition.compute_values(self.u))[0]
        is_relevant = compute_negative_log_p(values, self.label_basis) > MIN_NEGATIVE_LOG_P
        if by_values_only:
            return is_relevant
        return is_relevant | (partition.sum_by_group(self.negative_log_p > MIN_NEGATIVE_LOG_P) > 0)

    def _collect_unassigned(
        self, partition: Partition, is_relevant: np.ndarray, num_selected: int | None
    ) -> tuple[Partition, np.ndarray]:
        """Merges the irrelevant groups of loose features into one, if there is a better group."""
        sizes = partition.sum_by_group(np.ones(len(partition.groups)))
        is_module = partition.sum_by_group(self.in_program) > 1
        max_size = MAX_INDEPENDENT_MEMBERS if self.y is None else 1
        is_merged = ~is_relevant & ~is_module & (sizes > max_size)
        if self.has_omitted_features and not is_merged.any():
            # The omitted features need a group, so the least useful one is given up.
            usefulness = sizes if self.y is None else partition.sum_by_group(self.negative_log_p)
            is_merged[np.lexsort([usefulness, is_relevant])[0]] = True
        missing_count = max((num_selected or 0) - ((sizes > 0) & ~is_merged).sum(), 0)
        is_merged[np.flatnonzero(is_merged)[:missing_count]] = False
        is_unassigned = np.zeros_like(is_merged)
        if not (is_merged.any() and (self.has_omitted_features or (is_relevant | is_module).any())):
            return partition, is_unassigned
        is_unassigned[target := is_merged.argmax()] = True
        is_moved = is_merged[partition.groups]
        if self.y is not None:
            is_moved |= ~self.in_program & (is_module & ~is_relevant)[partition.groups]
        groups = np.where(is_moved, target, partition.groups)
        partition = Partition(groups, partition.weights * ~is_moved, partition.num_groups)
        return partition.normalize_weights(self.u), is_unassigned
