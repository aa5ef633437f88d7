"""Carries results that are too large or too many for ZooKeeper from role to role.

The roles form a tree, with the master as node 0. ZooKeeper keeps leases, addresses and commits.
Only some iterations are committed: a new master goes back to the last of them and replays the rest.
"""
