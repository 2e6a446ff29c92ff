"""Domains whose ordinary subdomains look like a tunnel's. Only their operators receive the queries."""

_ANTIVIRUS = """
avast.com avcdn.net avg.com avqs.com barracudabrts.com bitdefender.net cymru.com e5.sk eset.com kaspersky.com
mcafee.com senderbase.org sonicwall.com sophosxl.com sophosxl.net trendmicro.com webcfs00.com webcfs03.com
"""
_MAIL_FILTERS = """
abusix.zone agari.com amazonses.com barracudacentral.org dnswl.org fmb.la mailshell.net mailspike.net msbl.org
pphosted.com rspamd.com sorbs.net spamcop.net spameatingmonkey.net spamhaus.net spamhaus.org surbl.org
uribl.com vali.email
"""
_CONTENT_AND_MEASUREMENT = """
a2z.com akadns.net akamai.net akamaihd.net akstat.io amazon.com amazon.dev ampproject.net ampproject.org
cedexis-radar.net cedexis.com doubleclick.net fbcdn.net footprintdns.com googlesyndication.com
googleusercontent.com googlevideo.com gstatic.com imrworldwide.com netflix.com nflxvideo.net office.com
online-metrix.net plex.direct spotify.com
"""

EXEMPT_DOMAINS = frozenset((_ANTIVIRUS + _MAIL_FILTERS + _CONTENT_AND_MEASUREMENT).split())
"""A name is exempt if it is under one of these."""
