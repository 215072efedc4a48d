"""Makes `import sorl_data` find the light wheel's files, unless the full package is installed."""

import runpy
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_NAME, _OWN = "sorl_data", str(Path(__file__).with_name("sorl_serving"))

for _folder in [*(entry for entry in sys.path if entry != _OWN), _OWN]:
    _spec = PathFinder.find_spec(_NAME, [_folder])
    # This file is no package, and a folder that an uninstall left behind has no origin.
    if _spec and _spec.origin and _spec.loader and _spec.submodule_search_locations:
        sys.modules[_NAME] = module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[_NAME])
        break
else:
    raise ImportError(f"{_OWN} is missing. Install sorl-serving again.")

# Beside an editable install, `python -m sorl_data` finds this file first.
if __name__ == "__main__":
    runpy.run_module(f"{_NAME}.__main__", run_name="__main__", alter_sys=True)
