"""Drops pipelines in every way. It runs in a process of its own, since a failure is a hang or an abort."""

import gc
import sys
import threading
import time
import weakref

from nvidia.dali import fn

from dali_foraug import Recipe
from dali_foraug import fn as foraug
from tests.fn.graphs import pipeline_of


def collecting(image):
    gc.collect()
    return image


def started(after=None, **options):
    def graph():
        images = foraug.augment(foraug.reader(sys.argv[1], recipe=Recipe(image_size=32), epochs=2)[0])
        return fn.python_function(images, function=after) if after else images

    pipeline = pipeline_of(graph, batch_size=2, **options)
    pipeline.run()
    return pipeline


def dropped_plainly():
    for enable_conditionals in (False, True):
        reference = weakref.ref(started(enable_conditionals=enable_conditionals))
        gc.collect()
        assert reference() is None


def dropped_in_a_cycle_while_an_operator_collects():
    collector = started(collecting)
    for _ in range(3):
        cycle = [started(prefetch_queue_depth=8)]
        cycle.append(cycle)
        reference = weakref.ref(cycle[0])
        del cycle
        for _ in range(4):
            collector.run()
        assert reference() is not None
    del collector
    while reference():  # a collection returns at once while another is under way
        gc.collect()


def threads_end():
    while any(thread.name.startswith("foraug") for thread in threading.enumerate()):
        gc.collect()
        time.sleep(0.01)


gc.collect()
gc.freeze()  # keeps the collections short
gc.disable()
dropped_plainly()
dropped_in_a_cycle_while_an_operator_collects()
threads_end()
gc.enable()
left_running = [started(prefetch_queue_depth=8), started(collecting)]
left_running.append(left_running)
print("reached the end")
