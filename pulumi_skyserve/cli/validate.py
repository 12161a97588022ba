"""The `validate` command."""

import click

from pulumi_skyserve import task as tasks
from pulumi_skyserve.cli import common, task_input, terminal


@click.command()
@task_input.task_options
@common.json_option
def validate(written: task_input.UncheckedTask, as_json: bool) -> None:
    """Check a task file offline. The files and buckets that it names are not looked for."""
    task = written.parse()
    for warning in task.warnings:
        click.echo(f"warning: {warning}", err=True)
    if as_json:
        terminal.print_json({**tasks.facts(task), "task": tasks.redacted(task.document)})
    else:
        click.echo(f"{written.file}: a valid {task.kind}")
