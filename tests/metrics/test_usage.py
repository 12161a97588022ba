from pulumi_skyserve.controller.process.usage import Times, Usage


def test_a_freed_spike_is_the_peak_for_a_minute():
    usage, peaks = Usage(), []
    for now, rss in [(0, 10), (1, 200), (2, 30), (61, 10), (62, 10), (63, 10)]:
        usage.add(now, rss)
        peaks.append(usage.peak_rss)

    assert peaks == [10, 200, 200, 200, 30, 10]


def cpu_after(*readings):
    usage = Usage()
    for now, reading in enumerate(readings):
        usage.add(now, 0, {pid: Times(parent, user, 0) for pid, (parent, user) in reading.items()})
    return usage.cpu["user"]


def test_the_time_of_reaped_children_counts_once():
    assert cpu_after({10: (1, 1), 11: (10, 2), 12: (11, 4)}, {10: (1, 7)}) == 7


def test_the_time_of_an_ended_job_is_kept_and_the_next_adds_to_it():
    worker = {10: (1, 1)}

    assert cpu_after({**worker, 20: (1, 2), 21: (20, 50)}, worker, {**worker, 30: (1, 3)}) == 56
