"""The tables that another module fills, one graph at a time.

Each function takes a graph and returns its columns, with the graph's own ids and without `model`.
"""

FILLERS: dict[str, str] = {
    "twins": "netrule.graph.twins:twin_columns",
}
