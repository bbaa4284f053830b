"""The record of a model's rows, in SQLite and without torch.

A command only adds to it, as *changes*, and a snapshot lists the changes that count. So nothing
counts until its snapshot is published, and a rollback need not touch the record.
"""
