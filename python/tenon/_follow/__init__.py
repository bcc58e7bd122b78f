"""Follows the Python state that a capture reads and changes, so that later calls do too.

    frames      is told which functions run
    roles       says which of them count
    reading     says from a function's bytecode which names it uses, and on what
    scopes      adds the names that only a running frame can tell
    reach       starts from the function's arguments, cells and globals
    walk        looks the names up, from one object to the next
    kinds       says how the objects of each class hold others
    holders     remembers what each dict, list, cell or array held before the code ran
    state       has all the holders, and takes the code's changes back
    opening     finds the objects that may be others in the next call
    guarding    makes guards from the holders
    history     remembers, from one capture to the next, which places vary

Every lookup is made as a function starts, before it can change anything. That finds more than the
code reads, since it may not take every branch, but never less.

    unrepeatable    stands in for random numbers and readings of the clock
    unwrapped       checks where a value goes once Python has taken it out of a stand-in
    decoys          stands in for native objects that the code may not even use
    threads         notices work that is handed to another thread
"""
