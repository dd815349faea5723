"""An installation has the whole manual and the man pages, and says where they are."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from lab import BUILD, CUDACLEAN, ROOT, Lab


def has_the_manual(lab: Lab, prefix: Path) -> None:
    settings = {"shim": False, "PATH": f"{prefix}/bin:/usr/bin:/bin", "MANPATH": None}
    manual = Path(lab.run(["cudaclean", "manual-path"], **settings).stdout.removesuffix("\n"))
    assert manual.is_relative_to(prefix)
    top = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("SECURITY.md")]
    for source in [*top, *ROOT.glob("docs/**/*.md")]:
        page = manual / source.relative_to(ROOT)
        assert page.read_text() == source.read_text()
        for name in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / name).exists(), f"{page}: {name}"

    names = sorted(path.stem for path in BUILD.glob("man/man1/*"))
    assert "cudaclean-run" in names
    found = lab.run(["man", "--where", *names], **settings).stdout.splitlines()
    assert found == [f"{prefix}/share/man/man1/{name}.1" for name in names]


def test_cmake_installs_it(lab: Lab) -> None:
    argv = ["cmake", "--install", BUILD, "--prefix", "/opt/my tools"]
    result = lab.run(argv, shim=False, DESTDIR=lab.folder)
    assert result.returncode == 0, result.stderr
    has_the_manual(lab, lab.folder / "opt/my tools")


def test_it_is_the_pages_and_what_they_link_to(lab: Lab) -> None:
    texts = {
        "README.md": "[a](docs/a.md#top) [far](https://example.invalid/x) [folder](shim)",
        "SECURITY.md": "[a](docs/a.md); [b](shim/b.h)",
        "docs/a.md": "[c](../shim/c.h)",
        "docs/examples/job.py": "",
        "shim/b.h": "",
        "shim/c.h": "",
    }
    left_out = {"NOTES.md": "", "shim/d.h": "", "docs/examples/__pycache__/job.pyc": ""}
    for name, text in {**texts, **left_out}.items():
        (lab.folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / "source" / name).write_text(text)
    names = [f"-Dsources={lab.folder}/source", "-Dmanual=doc", "-DCMAKE_INSTALL_PREFIX=/usr"]
    argv = ["cmake", *names, "-P", ROOT / "scripts/cmake/install_manual.cmake"]
    assert lab.run(argv, shim=False, DESTDIR=lab.folder).returncode == 0
    manual = lab.folder / "usr/doc"
    assert {str(p.relative_to(manual)) for p in manual.rglob("*") if p.is_file()} == set(texts)


def test_a_program_without_it_says_so(lab: Lab) -> None:
    (lab.folder / "bin").mkdir()
    result = lab.run([shutil.copy(CUDACLEAN, lab.folder / "bin"), "manual-path"], shim=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"not installed in {lab.folder}/share/doc/cudaclean" in result.stderr
