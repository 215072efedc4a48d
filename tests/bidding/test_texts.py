import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sorl_data.support.texts import positions_in

TEXTS = st.text("ab é☃", max_size=3)


@given(st.lists(TEXTS, unique=True, max_size=6), st.lists(TEXTS, max_size=12))
def test_every_kind_of_array_gives_the_same_positions(known, entries):
    expected = [[*known, entry].index(entry) for entry in entries]
    for kind in (str, "U40", ">U3", object):
        array = np.array(entries, kind)
        assert positions_in(tuple(known), array).tolist() == expected
        assert positions_in(tuple(known), array[::-1]).tolist() == expected[::-1]


def test_a_number_counts_as_its_text():
    assert positions_in(("7", "8"), np.array([8, 9])).tolist() == [1, 2]
    assert positions_in(("7", "8"), np.array(7)) == 0
