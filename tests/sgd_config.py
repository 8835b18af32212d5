from vidjax.config import bind, load_config
from vidjax.training import optimisers


def get_config():
    return load_config("vivit/demo", {"optimiser": bind(optimisers.sgd)})
