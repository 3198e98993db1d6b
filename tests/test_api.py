import jaxaudit as ja


def test_every_public_name_is_there_and_says_what_it_is():
    assert {"audit", "bounds", "fit", "measures"} <= {*ja.__all__}
    assert [name for name in ja.__all__ if not getattr(ja, name).__doc__] == []
