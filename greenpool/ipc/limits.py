"""The sizes that the layout of shared memory is built on."""

MAX_WORKERS = 64  # one bit of a word each
MAX_NODES = 128  # as in Pgpool-II
MAX_AREAS = 1024  # for the clusters of two configurations at once, during a reload
MAX_SERVER_CONNECTIONS = 65536
MAX_COUNTED_DATABASES = 256
