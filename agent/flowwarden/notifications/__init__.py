"""Tell the owner about incidents and outages, through Apprise, from a process of its own."""
