"""The man pages, as the real man shows them, say what --help says."""

from __future__ import annotations

import re
from pathlib import Path

import pytest
from lab import BUILD, CUDACLEAN, Lab, program

WITH_SAMPLE = Path(program("with_sample_command/cudaclean"))


def printed(lab: Lab, *argv: object, **settings: object) -> str:
    result = lab.run(argv, shim=False, **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def summaries(lab: Lab, cudaclean: Path) -> dict[str, str]:
    overview = printed(lab, cudaclean, "--help")
    return dict(re.findall(r"^  ([a-z-]+)  +([A-Z].*)", overview, re.MULTILINE))


def shown(lab: Lab, folder: Path, name: str, **settings: object) -> str:
    """The page in one line. Any warning from groff fails the test."""
    settings = {"LC_ALL": "C.UTF-8", "MANWIDTH": 80, **settings}
    return " ".join(printed(lab, "man", "--warnings=w", "-M", folder, name, **settings).split())


def assert_says_what_the_help_says(page: str, usage: str) -> None:
    entries, _, example = usage.partition("\nExample:")
    assert f"EXAMPLE {' '.join(example.split())} SEE ALSO" in page
    entries = re.split(r"\nUsage: .*", entries)[1]
    found = re.findall(r"^  (\S+(?: \S+)*)\s+(\S.*)", entries, re.MULTILINE)
    assert len(found) >= 2
    for names, meaning in found:
        # CLI11 marks an option that can be repeated with dots.
        assert f"{names.replace(',', ', ').removesuffix(' ...')} {meaning}" in page
    assert set(re.findall(r"--[a-z-]+", page)) == set(re.findall(r"--[a-z-]+", usage))


def test_each_command_has_a_page_with_all_of_its_help(lab: Lab) -> None:
    commands = summaries(lab, CUDACLEAN)
    assert {"inspect", "run", "install-kernel"} < set(commands)
    pages = {path.stem for path in BUILD.glob("man/man1/*")}
    assert pages == {"cudaclean", *(f"cudaclean-{name}" for name in commands)}
    overview = shown(lab, BUILD / "man", "cudaclean")
    assert printed(lab, CUDACLEAN, "--version").strip() in overview
    for name, summary in commands.items():
        assert f"{name} {summary}" in overview and f"cudaclean-{name}(1)" in overview
        page = shown(lab, BUILD / "man", f"cudaclean-{name}")
        assert_says_what_the_help_says(page, printed(lab, CUDACLEAN, name, "--help"))
        indexed = printed(lab, "lexgrog", BUILD / f"man/man1/cudaclean-{name}.1")
        assert f'"cudaclean-{name} - {summary}"' in indexed


@pytest.mark.parametrize(
    ("name", "synopsis"),
    [
        ("inspect", "cudaclean inspect [OPTIONS] cudaclean-inspect [OPTIONS]"),
        ("run", "cudaclean run [OPTIONS] -- COMMAND [ARGUMENT...]"),
    ],
)
def test_the_synopsis(lab: Lab, name: str, synopsis: str) -> None:
    page = shown(lab, BUILD / "man", f"cudaclean-{name}", LC_ALL="C")
    assert f"SYNOPSIS {synopsis} DESCRIPTION" in page


def test_a_new_command_gets_a_page_with_its_words_and_special_characters(lab: Lab) -> None:
    printed(lab, WITH_SAMPLE, "write-man-pages", "man/man1")
    page = shown(lab, lab.folder / "man", "cudaclean-sample")
    assert_says_what_the_help_says(page, printed(lab, WITH_SAMPLE, "sample", "--help"))
    assert "SYNOPSIS cudaclean sample [OPTIONS] [side] [source] DESCRIPTION" in page
    assert r""".5 of C:\new, 'a' "b" `c` ~d ^e [f]""" in page
    assert "cudaclean-sample(1)" in shown(lab, lab.folder / "man", "cudaclean")


def test_what_is_hidden_works_and_is_shown_nowhere(lab: Lab) -> None:
    sample = [WITH_SAMPLE, "sample"]
    assert printed(lab, *sample, "left", "b") == "left,b,,0\n"
    assert printed(lab, *sample, "--secret-flag", "left", "--secret-text", "c") == "left,,c,1\n"
    printed(lab, WITH_SAMPLE, "write-man-pages", "man1")
    texts = [path.read_text().replace("\\", "") for path in lab.folder.glob("man1/*")]
    texts += [printed(lab, *sample, "--help"), printed(lab, WITH_SAMPLE, "--help")]
    texts += [printed(lab, WITH_SAMPLE, "completion", shell) for shell in ("bash", "fish", "zsh")]
    assert sum("shape" in text for text in texts) == 5
    assert not re.search("secret|write-man-pages", "".join(texts))
