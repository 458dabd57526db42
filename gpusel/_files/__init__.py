"""Reads and writes tables in files, in the forms in which people save them.

`read.open_table` and `write.write_columns` are the entry points. Text goes through four steps:
`delimited` or `sheets` gives blocks of rows, `grid.Grid` has Arrow split those below the header,
`scan.Scan` tries each cell as a number, and `columns.Columns` gives each column its type.
"""
