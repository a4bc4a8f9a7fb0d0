"""The logs of the libraries that we use."""

import logging


def silence(*libraries: str) -> None:
    for logger in map(logging.getLogger, libraries):
        logger.handlers, logger.propagate = [logging.NullHandler()], False
