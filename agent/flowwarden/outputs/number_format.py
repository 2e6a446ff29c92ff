"""Format a matrix of numbers as CSV, about ten times faster than `repr`."""

import cython
from cython.cimports.flowwarden.schema.records import DoubleMatrix, MutableByteView
from cython.cimports.libc.math import fabs

MAX_CELL_WIDTH = cython.declare(cython.int, 30)


def format_csv_rows(matrix: DoubleMatrix) -> list[bytes]:
    """Values below 1 keep nine decimals and the rest six, without trailing zeros. None may reach 2⁶³."""
    buffer = bytearray(MAX_CELL_WIDTH * matrix.shape[1])
    text: MutableByteView = buffer
    lines = []
    for row in range(matrix.shape[0]):
        # Division yields the lowest digit first, so the line is written backwards.
        offset: cython.Py_ssize_t = len(text)
        for column in range(matrix.shape[1] - 1, -1, -1):
            value = matrix[row, column]
            integer = cython.cast(cython.ulonglong, fabs(value))
            if integer != fabs(value):
                digit_count: cython.int = 6 if integer else 9
                scale: cython.ulonglong = 1_000_000 if integer else 1_000_000_000
                fraction = cython.cast(cython.ulonglong, (fabs(value) - integer) * scale + 0.5)
                if fraction == scale:
                    integer, fraction = integer + 1, 0
                if fraction:
                    while fraction % 10 == 0:
                        fraction, digit_count = fraction // 10, digit_count - 1
                    for _ in range(digit_count):
                        offset -= 1
                        text[offset], fraction = ord("0") + fraction % 10, fraction // 10
                    offset -= 1
                    text[offset] = ord(".")
            while True:
                offset -= 1
                text[offset], integer = ord("0") + integer % 10, integer // 10
                if not integer:
                    break
            if value < 0:
                offset -= 1
                text[offset] = ord("-")
            offset -= 1
            text[offset] = ord(",")
        lines.append(cython.cast(cython.p_char, cython.address(text[offset]))[1 : len(text) - offset])
    return lines
