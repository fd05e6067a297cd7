from tests.stress import soak


def test_a_short_soak_stays_right_and_leaks_no_descriptor(small_model, home):
    home.mkdir()
    turns, events = soak.run(small_model, 12, window=160, restarts=1)
    assert events["swaps"]
    assert events["messages out of the window"]
    assert [turn.right for turn in turns].count(True) >= 10
    assert turns[-1].descriptors <= turns[0].descriptors + 2
