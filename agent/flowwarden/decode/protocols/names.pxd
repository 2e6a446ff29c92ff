# Names from the wire become printable ASCII. Any other byte, and a dot inside a DNS label, becomes "?".


cdef inline int to_printable(int character) noexcept:
    return character if c" " <= character <= c"~" else c"?"


cdef inline int to_label_character(int character) noexcept:
    return c"?" if character == c"." else to_printable(character)
