from vidjax.storage import exclusively  # noqa: F401
