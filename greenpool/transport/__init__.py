"""Sockets on an epoll set of their own, read and written in batches under one gevent watcher."""
