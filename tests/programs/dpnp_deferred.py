"""Launches one kernel at once, and one that SYCL must hold back behind a host task."""

import sys
import threading

import dpctl.utils
import dpnp

submitted = threading.Event()


class Gate:
    """Keeps the host task that releases it running until the kernel has been submitted."""

    def __del__(self) -> None:
        submitted.wait(60)


# This thread keeps the interpreter's lock until it has dropped its own reference to the gate.
sys.setswitchinterval(1000)
values = dpnp.arange(1000, dtype="int32")
task = values.sycl_queue._submit_keep_args_alive((Gate(),), [])
dpctl.utils.SequentialOrderManager[values.sycl_queue].add_event_pair(task, task)
negated = dpnp.negative(values)
submitted.set()
print(dpnp.asnumpy(negated)[-1])
