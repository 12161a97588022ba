"""The rules that every command must keep. The judge has its own record of what has served.

It believes the endpoint. A command's words can convict it, and excuse only a refusal.
"""

import dataclasses
import re

from tests.lifecycle.faults import programs, witness

_UNDOES_ROLLBACK, _UNDOES_HOTFIX = "which someone left with", "would also undo version"


@dataclasses.dataclass
class _Entry:
    revision: tuple[str, str]
    #: It was seen to serve. If not, a run that nobody saw the end of may have got it through.
    certain: bool = False
    rolled_back: bool = False
    #: The controller may no longer have its files.
    lacks_files: bool = False


class Judge:
    def __init__(self, seen_by):
        self.witness = seen_by
        #: The good revisions, oldest first, and the last answer.
        self.entries, self.served = [], None
        #: The good revisions that were sent since that answer, and whether anything was.
        self.sent_since, self.unsettled = set(), False
        #: The hashes of the services that have passed, and of those that no run may remove.
        self.passed, self.protected = set(), set()
        #: What was put in service by hand, and what a rollback left, since the last deploy.
        self.by_hand, self.left = set(), set()
        self.scaled = False
        #: The revisions that Pulumi's state may have. Only such a program can leave drift alone.
        self.in_state = set()

    @property
    def has_drift(self):
        return bool(self.by_hand) or self.scaled

    def of_run(self, command, outcome, before, after, was_held):
        """`before` and `after` are the stack's services, and `was_held` its state's one."""
        text, (name, recorded) = outcome.text, self.witness.driver.recorded()
        old, live = before.get(was_held), after.get(name)
        assert "bug in" not in text
        is_superseded = bool(self.protected)
        self._of_deletes(command, old, after)
        if "Nothing of this create" in text or "nothing is left running" in text:
            assert after.keys() - recorded <= before.keys(), (
                "a create left a service, and denied it"
            )
        if not (old and live and old.hash == live.hash):
            is_heir = old and live and old.stored.annotation.owner == live.stored.annotation.owner
            self._note_new_service(
                inherits=bool(is_heir) and not (outcome.reached or self.unsettled)
            )
        if command.program is None:
            assert outcome.green or outcome.reached, "a destroy failed with no fault"
            assert not (outcome.green and recorded)
            return

        sent = _version(old) != _version(live)
        is_unchecked = sent and command.program.get("wait") is False
        assert is_unchecked or not (outcome.green and is_superseded and programs.is_bad(command))
        if outcome.green and not (is_unchecked or is_superseded):
            self._of_green(command, text, old, live)
        elif outcome.green or (outcome.reached and "Rolled back" not in text):
            self._note_unjudged(command)
        elif self._may_refuse(command, text):
            assert not sent, "a refusal changed the service"
            return
        else:
            self._of_failure(command, outcome, old, live)
        if live and live.stored.hold and not outcome.reached:
            # With nothing to go back to, only its hold keeps a failed version from traffic.
            assert not outcome.green and live.hash not in self.passed, "a run left a hold"
            assert "stay held" in text, "a run left a hold, and did not say so"

    def of_change_by_hand(self, label=None, key=None):
        """A hotfix or a new key must serve, and change nothing else."""
        (was, page), answer = self.served.revision, self._ask(self.witness.current())
        assert answer.revision == (label or was, page)
        assert answer.key == (key or self.served.key)
        self.by_hand.add(answer.revision)
        self._note_serving(answer)

    def note_superseded(self, seen, label, page):
        """Someone has applied a task to a service that was still being created."""
        self.protected.add(seen.hash)
        self.by_hand.add((label, page))
        self.entries.append(_Entry((label, page)))

    def note_fresh_runner(self):
        if not self.witness.controller.capabilities.keeps_content:
            for entry in self.entries:
                entry.lacks_files = True

    def rollback_targets(self, live):
        """The entries that `rollback` may go to. The last is certain, if any is."""
        newest, found = live.stored.task.envs["LABEL"], []
        serving = self.served.revision if self.served else None
        for entry in reversed(self.entries):
            if entry.rolled_back or (entry.revision == serving and not self.unsettled):
                continue
            found.append(entry)
            # If the last run sent nothing, or undid itself, the rollback goes further back.
            if entry.certain and not (entry.revision == serving and newest == serving[0]):
                break
        return found

    def of_rollback(self, outcome, targets, was):
        """`was` is the service before the first attempt, and `outcome` that of the last."""
        live, text = self.witness.current(), outcome.text
        assert "bug in" not in text
        if not outcome.green:
            serving = self.served and self.served.revision
            others = [each for each in targets if each.certain and each.revision != serving]
            has_none = "no earlier revision" in text and not others
            lacks_files = "can't be found" in text and any(each.lacks_files for each in targets)
            assert has_none or lacks_files, "a rollback failed with no fault"
            assert live.version == was.version, "a refused rollback changed the service"
            return
        assert not live.stored.hold, "a rollback left a hold"
        answer = self._ask(live)
        assert answer.revision in {each.revision for each in targets}, f"rolled back to {answer}"
        if not self.unsettled:
            assert answer.key == self.served.key, "a rollback changed the key"
            assert live.stored.task.scaling == was.stored.task.scaling, "it changed the count"
        for entry in reversed(self.entries):
            if entry.revision == answer.revision:
                break
            entry.certain = False
            self.left.add(entry.revision)
        if self.served and not self.unsettled:
            for entry in self.entries:
                entry.rolled_back |= entry.revision == self.served.revision
        self.left.discard(answer.revision)
        self.by_hand.add(answer.revision)
        self._note_serving(answer)

    def of_peak(self, counts, outcomes, most):
        """`most` is the service's largest size. A plan may take two of it, or name a third."""
        times = 2 + any("shut down meanwhile" in each.text for each in outcomes)
        plans = [int(n) for each in outcomes for n in re.findall(r"peak (\d+) replica", each.text)]
        assert counts and plans
        assert max(counts) <= max(plans) <= times * most, f"{max(counts)} replicas, for {plans}"

    def _of_green(self, command, text, old, live):
        assert live, "green, with no service"
        answer, wanted = self._ask(live), _revision(command)
        live = self.witness.when(witness.is_at_rest)
        assert self._ask(live) == answer, "green, and another version came to serve"
        sized = live.stored.task.scaling.most == programs.most(command.program)
        if (answer.revision, answer.key, sized) != (
            wanted,
            command.program["secrets"]["TOKEN"],
            True,
        ):
            assert answer.revision in {wanted, *self.by_hand}, f"green, and {answer} serves"
            assert self.has_drift and not command.refresh, f"green, and {answer} serves"
            assert wanted in self.in_state, "green, and a change to the program was not sent"
            assert "drift" in text, "green, with no word of a change by hand"
        else:
            if self.served and not self.unsettled and self.served.revision != wanted:
                is_left = any(e.rolled_back and e.revision == wanted for e in self.entries)
                assert not (is_left and wanted in self.left), "`up` undid a rollback"
                was_hotfix = old and self.served.revision in self.by_hand and old.hash == live.hash
                if was_hotfix and self.served.revision[0] != wanted[0]:
                    assert "envs.LABEL" in text, "a hotfix was erased unannounced"
            self.by_hand, self.left, self.scaled, self.in_state = set(), set(), False, {wanted}
        self.passed.add(live.hash)
        self._note_serving(answer)

    def _of_failure(self, command, outcome, old, live):
        if not outcome.reached:
            if not programs.is_bad(command):
                assert "pulumi-skyserve down" in outcome.text, "a good program failed with no fault"
            assert "The rollback failed too" not in outcome.text
        has_passed = old and old.hash in self.passed
        if not (has_passed or (live and "Rolled back" in outcome.text)):
            self.unsettled = True
            return
        assert live and (not has_passed or live.hash == old.hash), "a failed run lost the service"
        answer = self._ask(live)
        allowed = {self.served and self.served.revision, *self.sent_since, *self.by_hand}
        assert answer.revision in allowed, f"a failed run left {answer} serving"
        if not self.unsettled:
            assert answer == self.served, f"a failed run left {answer} serving"
            assert live.stored.task.scaling == old.stored.task.scaling, "it changed the count"
        self._note_serving(answer)

    def _may_refuse(self, command, text):
        if _UNDOES_ROLLBACK in text:
            return _revision(command) in self.left
        return _UNDOES_HOTFIX in text and bool(self.by_hand) and not programs.is_bad(command)

    def _of_deletes(self, command, old, after):
        hashes = {seen.hash for seen in after.values()}
        assert self.protected <= hashes, "a superseded create removed the service"
        self.protected.clear()
        if old and command.program and old.hash not in hashes:
            policy = command.program.get("load_balancing_policy", "least_load")
            replaced = policy != old.load_balancing_policy
            moved = (
                not old.name.startswith(f"{command.resource}-") and "name" not in command.program
            )
            assert replaced or moved, "a service that the program still has was deleted"
            if programs.is_bad(command) and old.hash in self.passed:
                assert command.program.get("wait") is False, "a bad version replaced the service"

    def _ask(self, live):
        answer = self.witness.ask(live)
        assert answer.passes, f"{answer} serves, and fails its check"
        assert not self.served or answer.key >= self.served.key, f"{answer.key} came back"
        return answer

    def _note_new_service(self, inherits):
        for entry in self.entries:
            entry.certain &= inherits
            entry.lacks_files = True

    def _note_unjudged(self, command):
        self.unsettled = True
        self.in_state.add(_revision(command))
        if not programs.is_bad(command):
            self.sent_since.add(_revision(command))
            if not (self.served and self.served.revision == _revision(command)):
                self.entries.append(_Entry(_revision(command)))

    def _note_serving(self, answer):
        self.entries.append(_Entry(answer.revision, certain=True))
        self.served, self.sent_since, self.unsettled = answer, set(), False


def _revision(command):
    return programs.label_of(command), command.page


def _version(live):
    return live and (live.hash, live.version)
