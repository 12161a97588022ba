from tests.task.conftest import private_home

__all__ = ["private_home"]
