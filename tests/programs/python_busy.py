"""Calls that come and go within microseconds. Each line names the only functions that it calls."""

import os
import sys


def left_leaf():
    return sum(range(20))


def right_leaf():
    return sum(range(20))


def left():
    return left_leaf()


def right():
    return right_leaf()


def alternate():
    while True:
        left()
        right()


def fibonacci(number):
    if number < 2:
        return number
    return fibonacci(number - 1) + fibonacci(number - 2)


def recurse():
    while True:
        fibonacci(30)


def numbers():
    while True:
        yield left()


def generate():
    for _ in numbers():
        right()


print("ready 0", os.getpid(), flush=True)
{"alternate": alternate, "recurse": recurse, "generate": generate}[sys.argv[1]]()
