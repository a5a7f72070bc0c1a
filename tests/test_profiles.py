"""What a profile says of its chip, and how it is stored."""

import pytest

from layoutopt import Target, UsageError


def test_a_site_outranks_its_family_and_is_saved(tmp_path):
    target = Target.load("qnn", sites={"ROWS  1x32x8192": False, 'attention_per_head 1x"N"': True})
    (tmp_path / "chip.toml").write_text(target.to_profile())
    saved = Target.load(tmp_path / "chip.toml")
    assert saved.sites == target.sites
    assert [saved.uses("rows", key) for key in (None, "rows 1x32x8192", "rows 1x8")] == [True, False, True]
    assert [saved.uses("attention_per_head", key) for key in (None, 'attention_per_head 1x"N"')] == [False, True]


@pytest.mark.parametrize(
    ("sites", "message"),
    [({"rows": True}, "a form, a space"), ({"row 1x8": True}, "did you mean `rows`"), ({"rows 1": 1}, "true or")],
)
def test_a_bad_site_is_refused(sites, message):
    with pytest.raises(UsageError, match=message):
        Target.load("qnn", sites=sites)
