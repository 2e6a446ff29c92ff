# Protocol numbers as C constants, so that the compiler can fold them.

cdef enum:
    ETHERTYPE_IPV4 = 0x0800
    ETHERTYPE_IPV6 = 0x86DD
    ETHERTYPE_MPLS = 0x8847
    ETHERTYPE_MPLS_MULTICAST = 0x8848
    ETHERTYPE_PPPOE = 0x8864
    ETHERTYPE_VLAN = 0x8100
    ETHERTYPE_QINQ = 0x88A8
    ETHERTYPE_QINQ_LEGACY = 0x9100
    ETHERTYPE_VN_TAG = 0x8926
    ETHERTYPE_BRIDGED_ETHERNET = 0x6558
    ETHERTYPE_ERSPAN = 0x88BE
    ETHERTYPE_ERSPAN_III = 0x22EB
    MAX_802_3_LENGTH = 1500
    LLC_SNAP_PREFIX = 0xAAAA03

cdef enum:
    PPP_IPV4 = 0x0021
    PPP_IPV6 = 0x0057
    PPP_ADDRESS = 0xFF
    CISCO_HDLC_UNICAST = 0x0F
    CISCO_HDLC_BROADCAST = 0x8F

cdef enum:
    NFLOG_PAYLOAD = 9

cdef enum:
    IP_IN_IP = 4
    IPV6_IN_IP = 41
    GRE = 47

cdef enum:
    IPV6_HOP_BY_HOP = 0
    IPV6_ROUTING = 43
    IPV6_FRAGMENT = 44
    IPV6_AUTHENTICATION = 51
    IPV6_DESTINATION_OPTIONS = 60
    IPV6_MOBILITY = 135

cdef enum:
    IPV4_MORE_FRAGMENTS = 0x2000
    IPV4_FRAGMENT_OFFSET = 0x1FFF
    IPV6_FRAGMENT_OFFSET = 0xFFF8
    LATER_FRAGMENT = 0              # the protocol that CICFlowMeter gives a fragment without ports

cdef enum:
    GTP_U_PORT = 2152
    VXLAN_PORT = 4789
    CAPWAP_DATA_PORT = 5247
    GENEVE_PORT = 6081
    HP_ERM_PORT = 7932              # by convention only: a switch can be set to any port
    LINUX_VXLAN_PORT = 8472
    TZSP_PORT = 37008
