import gc
import threading
import time


def collect_garbage():
    """`gc.collect` does nothing while another thread's collection is under way, so this tries until it has run."""
    collectors = set()
    gc.callbacks.append(note := lambda _, info: info["generation"] == 2 and collectors.add(threading.get_ident()))
    gc.collect()
    while threading.get_ident() not in collectors:
        time.sleep(0.01)
        gc.collect()
    gc.callbacks.remove(note)
