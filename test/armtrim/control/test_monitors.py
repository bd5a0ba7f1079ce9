from armtrim.control.monitors import Watchdog


def test_silence_counts_but_a_stall_of_its_own_does_not():
    watchdog = Watchdog(timeout_s=0.1, poll_period_s=0.02)
    watchdog.poll(0.0)
    assert watchdog.expired
    watchdog.feed()
    expired = []
    for now_s in (5.0, 5.02, 5.04, 5.07):
        watchdog.poll(now_s)
        expired.append(watchdog.expired)
    assert expired == [False, False, False, True]
