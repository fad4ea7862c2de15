"""The regions in which two modes differ."""

import numpy as np

from bayesmix.bayes.jump.regions import FINE, differences


def regions(first, second, share=0.25):
    """The links of each region in which two labellings differ. Label 9 is noise."""
    table = differences(first, second, 9, share)
    return sorted(np.argwhere(table == region).tolist() for region in np.unique(table[table >= 0]))


def cut_at(*places):
    return np.searchsorted(places, np.arange(100), side="right")


def test_modes_that_differ_only_in_their_numbers_have_no_region():
    assert regions(cut_at(30, 60), 2 - cut_at(30, 60)) == []


def test_separate_differences_are_separate_regions():
    assert regions(cut_at(20, 40, 60), cut_at(40, 60, 80)) == [[[0, 0], [1, 0]], [[3, 2], [3, 3]]]


def test_a_few_rows_that_change_sides_count_only_on_a_fine_look():
    assert regions(cut_at(50), cut_at(54)) == [] and regions(cut_at(50), cut_at(52), FINE) == []
    assert regions(cut_at(50), cut_at(54), FINE) == [[[0, 0], [1, 0], [1, 1]]]


def test_a_cluster_that_becomes_noise_is_a_region():
    assert regions(cut_at(50, 95), np.where(np.arange(100) < 95, cut_at(50), 9)) == [[[2, 9]]]
