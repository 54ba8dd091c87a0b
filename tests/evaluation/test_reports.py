import pytest
from explanation_support import ABOVE_CHANCE, CHANCE, build_audit, build_stability


def test_audit_repr_lists_every_score():
    audit = build_audit()
    _, *rows, footer = repr(audit).splitlines()
    assert [row[:24].strip() for row in rows] == list(audit.scores)
    assert rows[0].endswith("0.900   0.850 to 0.950")
    assert footer == "Scored on 1,200 held-out rows."
    assert "by refitting" in repr(build_audit(refitted=True))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"full model": CHANCE}, "do not interpret"),
        ({"groups alone": ABOVE_CHANCE}, "from the groups, without any value"),
        ({"selection pattern alone": ABOVE_CHANCE}, "from the pattern, without any value"),
    ],
)
def test_audit_repr_warns(overrides, expected):
    assert expected in repr(build_audit(overrides))


def test_stability_groups_require_two_stable_members():
    result = build_stability()
    result.features.loc[[0, 16], "stable"] = [False, True]
    assert result.groups[["group", "size"]].to_numpy().tolist() == [[0, 7], [1, 8]]


def test_stability_repr_lists_stable_groups():
    text = repr(build_stability())
    assert "Held-out score 0.900, chance 0.500." in text
    assert "Stably selected: 8 of 24 features." in text
    assert "g0, g1, g2, g3, g4, ..." in text
    assert "g16" not in text
    assert "regime" not in text
    assert "selected" not in repr(build_stability(has_labels=False))


@pytest.mark.parametrize(
    ("stably_selected", "expected"), [(True, "No group is stable."), (False, "Nothing is stable.")]
)
def test_stability_repr_without_stable_groups(stably_selected, expected):
    assert repr(build_stability(stable=False, stably_selected=stably_selected)).endswith(expected)
