"""A batch's workers, without processes."""

from concurrent.futures import Future


class InThisProcess:
    """Runs each job at once, where the models are loaded already."""

    capacity = 1

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def close(self):
        pass
