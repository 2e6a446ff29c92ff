"""Fixed-capacity containers for the compiled tables.

They allocate slot numbers from 1 to their capacity, and 0 means none. Their users keep the values in
arrays of their own. Memory becomes resident only as slots come into use.
"""
