"""The README, the tutorial and the guides, followed as they are written."""

import pytest

from tests.docs import pages
from tests.gateway.conftest import gateways  # noqa: F401
from tests.metrics.conftest import exporters  # noqa: F401
from tests.support import ROOT, machine

#: The commands that every guide starts with.
NEW_PROJECT = pages.blocks(pages.DOCS / "guides/README.md")
each_guide = pytest.mark.parametrize("guide", pages.GUIDES, ids=lambda path: path.stem)


@pytest.fixture
def reader(tmp_path, home, pinning, gateways, exporters):  # noqa: F811
    made = pages.Reader(tmp_path)
    yield made
    made.close()


def opening(guide):
    """A guide up to its first output, which must be that of its program's preview."""
    steps = pages.blocks(guide)
    end = [block.language for block in steps].index("text")
    assert any(block.file for block in steps[:end]), f"{guide.name} begins with no program"
    assert "pulumi preview" in steps[end - 1].text, f"{guide.name} begins with no preview"
    assert not any(block.comment for block in steps[: end + 1]), "The opening must run."
    return steps[: end + 1]


@pytest.mark.slow
def test_the_tutorial(reader, home):
    reader.follow(pages.blocks(pages.DOCS / "tutorial.md"))

    assert not machine.replica_processes(home)
    assert "only-the-gateway-knows" not in reader.transcript
    for state in (reader.folder / ".pulumi").rglob("*.json"):
        assert "only-the-gateway-knows" not in state.read_text()


@pytest.mark.slow
@each_guide
def test_a_guides_program_previews_as_shown(reader, guide):
    reader.follow(NEW_PROJECT + opening(guide))


@pytest.mark.slow
@pytest.mark.wide
@each_guide
def test_a_guide_from_start_to_end(reader, guide):
    reader.follow(NEW_PROJECT + pages.blocks(guide))


@pytest.mark.slow
def test_the_readmes_program_previews_as_shown(reader):
    program, plan = (each for each in pages.blocks(ROOT / "README.md") if each.language != "sh")
    reader.follow([*NEW_PROJECT, program])
    reader.run(f"""
        pulumi stack init dev
        pulumi config set --path skyserve:gpu_prices.L4 0.80
        SKYSERVE_CONTROLLER={pages.CLOSED} pulumi preview
    """)
    reader.follow([plan])


@each_guide
def test_a_guide_begins_with_its_program_and_is_listed(guide):
    opening(guide)
    for contents in (pages.DOCS / "README.md", guide.with_name("README.md")):
        assert f"{guide.name})" in contents.read_text()


def test_the_manual_stays_short():
    apart = (pages.DOCS / "reference", pages.DOCS / "contributing")
    manual = [page for page in pages.DOCS.rglob("*.md") if not any(map(page.is_relative_to, apart))]

    assert sum(len(page.read_text().split()) for page in [ROOT / "README.md", *manual]) < 21_000


def test_every_example_is_listed():
    listed = (ROOT / "examples/README.md").read_text()
    folders = [path for path in (ROOT / "examples").iterdir() if any(path.glob("*.*"))]

    assert [path.name for path in folders if f"]({path.name})" not in listed] == []


GOOD = """
```yaml
# task.yaml
replicas: 1
```
```diff
-replicas: 1
+replicas: 2
```
```sh
WORD=ready
```
```sh
cat task.yaml; echo "web-0a1b2c is $WORD after 3.1 s, at last"
```
```text
replicas: 2
web-ffe012 is ready after 410 ms, ...
```
<!-- fails -->
```sh
false | cat
```
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("replicas: 2\nweb", "replicas: 3\nweb", "shows"),
        ("is ready after", "is gone after", "shows"),
        (", ...", "", "shows"),
        ("...\n", "...\nreplicas: 2\n", "shows"),
        ("-replicas: 1", "-replicas: 5", "fits 0 places"),
        ("```diff\n-replicas: 1\n+", "```yaml\n# task.yaml\n", "is not task.yaml"),
        ("# task.yaml\n", "", "is no file"),
        ("WORD=ready", "false", "page.md:10"),
        ("false | cat", "true", "page.md:21"),
    ],
)
def test_a_page_that_is_wrong_fails(tmp_path_factory, old, new, complaint):
    def follow(text):
        page = tmp_path_factory.mktemp("page") / "page.md"
        page.write_text(text)
        pages.Reader(page.parent).follow(pages.blocks(page))

    follow(GOOD)
    with pytest.raises(AssertionError, match=complaint):
        follow(GOOD.replace(old, new))
