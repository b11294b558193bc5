#!/usr/bin/env python3
"""Lets the model test ask hudi-rs: for each line `folder<tab>column,...`, prints the rows, and then an empty line."""

import sys

from hudi import HudiTableBuilder

for line in sys.stdin:
    folder, columns = line.rstrip("\n").split("\t")
    for batch in HudiTableBuilder.from_base_uri(folder).build().read():
        for row in batch.to_pylist():
            print("|".join("NULL" if row[column] is None else str(row[column]) for column in columns.split(",")))
    print(flush=True)
