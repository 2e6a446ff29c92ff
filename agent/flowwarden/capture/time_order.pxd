ctypedef long long[:] TimeView     # the time column of an array of packets
