"""One module a format, each giving Arrow tables in fragments or partitions."""
