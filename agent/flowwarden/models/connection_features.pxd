from libc.stdint cimport uint8_t

from flowwarden.schema.records cimport ConnectionRecord

cdef enum:
    CONNECTION_INPUT_COUNT = 10

cdef void write_connection_inputs(const ConnectionRecord* record, bint is_server, uint8_t* inputs) noexcept
