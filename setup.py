"""Copy the project files that an installed package reads into the wheel."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithProjectFiles(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        notebooks = Path("nbs/21_reproduce").rglob("*.ipynb")
        for source in [Path("data_manifest.csv"), Path("docs/claims.md"), *notebooks]:
            if ".ipynb_checkpoints" not in source.parts:
                target = Path(self.build_lib, "dehaze_nb", "_project", source)
                self.mkpath(str(target.parent))
                self.copy_file(str(source), str(target))


setup(cmdclass={"build_py": BuildWithProjectFiles})
