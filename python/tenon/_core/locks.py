"""The package's locks."""

import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any


def _lock_that_forks_wait_for() -> "threading.RLock":
    """A fork takes it first, so that the child finds no other thread's work half done."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


# Around an import that a call makes. A child would wait for ever on a half-imported module.
importing = _lock_that_forks_wait_for()
# Capturing sets flags that belong to the whole process, and may import. A fork takes the locks in
# the reverse of this order, as a capture does.
capturing = _lock_that_forks_wait_for()

# By the id of an object that captured code changes. A binding keeps both the lock and the object.
_object_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def locks_for(owners: Iterable[object]) -> tuple[Any, ...]:
    """The locks that a call holds from reading these objects to changing them, so that calls on
    other threads lose none of its changes. All calls take them in one order."""
    return tuple(
        _object_locks.setdefault(key, threading.RLock()) for key in sorted(set(map(id, owners)))
    )


def _free_object_locks() -> None:
    """A forked child has only one thread. The others will never release what they held."""
    for lock in list(_object_locks.values()):
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_object_locks)
