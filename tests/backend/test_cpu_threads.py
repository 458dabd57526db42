"""The pool of threads that a CPU backend keeps."""

import pickle
import threading

import pytest

from gpusel._backend.cpu_threads import Threaded


def test_tasks_run_side_by_side_and_may_divide_themselves():
    threaded = Threaded(3)
    all_have_begun = threading.Barrier(3, timeout=60)

    def multiples(factor):
        all_have_begun.wait()
        return threaded._map(lambda number: factor * number, range(4))

    assert threaded._map(multiples, [1, 2, 3]) == [[0, 1, 2, 3], [0, 2, 4, 6], [0, 3, 6, 9]]


def test_an_error_in_another_thread_reaches_the_caller():
    caller = threading.current_thread()
    both_have_begun = threading.Barrier(2, timeout=60)

    def fail_elsewhere(_):
        both_have_begun.wait()
        if threading.current_thread() is not caller:
            raise KeyError("elsewhere")

    with pytest.raises(KeyError, match="elsewhere"):
        Threaded(2)._map(fail_elsewhere, range(2))


def test_the_threads_stay_out_of_a_pickle_and_end_with_their_owner():
    before = set(threading.enumerate())
    threaded = Threaded(2)
    threaded._map(abs, [-1, -2])
    (helper,) = set(threading.enumerate()) - before
    assert pickle.loads(pickle.dumps(threaded))._map(abs, [-1, -2]) == [1, 2]

    del threaded
    helper.join(60)
    assert not helper.is_alive()
