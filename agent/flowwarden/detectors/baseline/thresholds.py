"""The limits that both the compiled pass and the rules use."""

# A record is unusual if no exemplar is nearer than this, in the encoder's latent space.
KNOWN_PEER_DISTANCE = 3.0
NEW_PEER_DISTANCE = 2.0

MIN_STEADY_INTERVALS = 3
MIN_UPLOAD_BYTES = 100_000

# For a device with varied peers.
MIN_VARIED_STEADY_SECONDS = 3600
MIN_VARIED_UPLOAD_BYTES = 100_000_000
