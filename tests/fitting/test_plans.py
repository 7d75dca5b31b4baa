"""Plans that advance together share their work."""

from fastgmm.fitting.plans import batched, carry_out, together, wait_for_others


def test_plans_share_the_calls_of_one_kind():
    calls = []

    def double(numbers):
        calls.append(numbers)
        return [2 * number for number in numbers]

    assert carry_out(together(batched(double, number % 2, number) for number in range(5))) == [0, 2, 4, 6, 8]
    assert calls == [[0, 2, 4], [1, 3]]


def test_plans_of_different_lengths_meet_again_where_they_wait():
    calls = []

    def record(numbers):
        calls.append(sorted(numbers))
        return numbers

    def plan(length):
        for _ in range(length):
            yield from batched(record, "search", length)
        yield from wait_for_others()
        return (yield from batched(record, "end", length))

    assert carry_out(together([plan(0), together([plan(1), plan(2)])])) == [0, [1, 2]]
    assert calls == [[1, 2], [2], [0, 1, 2]]
