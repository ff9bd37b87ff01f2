from tests.e2e.server.overload import check_all_but_speed, measure


def test_overload_gives_no_wrong_answer_and_leaks_nothing():
    figures = measure(seconds=4, items=1 << 22, max_queued_calls=8)
    print(figures)
    check_all_but_speed(figures)
