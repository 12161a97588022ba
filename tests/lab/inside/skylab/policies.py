"""Admin policies of the kinds that teams write."""

import sky


class Appending(sky.AdminPolicy):
    """It adds to `setup` every time that it is applied."""

    @classmethod
    def validate_and_mutate(cls, user_request):
        task = user_request.task
        task.setup = f"{task.setup or ''}\necho audited >> ~/audit"
        return sky.MutatedUserRequest(task, user_request.skypilot_config)


class Rebuilding(sky.AdminPolicy):
    """It makes a new task, which has nothing of the text that the user sent."""

    @classmethod
    def validate_and_mutate(cls, user_request):
        old = user_request.task
        task = sky.Task(run=old.run, setup=old.setup, envs=dict(old.envs), file_mounts={})
        task.set_resources(old.resources).set_service(old.service)
        return sky.MutatedUserRequest(task, user_request.skypilot_config)


class Rejecting(sky.AdminPolicy):
    @classmethod
    def validate_and_mutate(cls, user_request):
        raise ValueError("every task needs a cost centre")
