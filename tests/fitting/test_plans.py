"""Plans that advance together share their work."""

from fastgmm.fitting.plans import batched, carry_out, together


def test_plans_share_the_calls_of_one_kind():
    calls = []

    def double(numbers):
        calls.append(numbers)
        return [2 * number for number in numbers]

    assert carry_out(together(batched(double, number % 2, number) for number in range(5))) == [0, 2, 4, 6, 8]
    assert calls == [[0, 2, 4], [1, 3]]
