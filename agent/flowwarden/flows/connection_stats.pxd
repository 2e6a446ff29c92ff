from flowwarden.schema.records cimport Connection, Packet

cdef void update_connection_stats(Connection* connection, Packet* packet, bint is_from_client) noexcept
cdef int get_stall_percent(Connection* connection, long long now) noexcept
