import gc


def pytest_collection_finish():
    """Python's collector would otherwise walk through all the tests, again and again."""
    gc.collect()
    gc.freeze()
