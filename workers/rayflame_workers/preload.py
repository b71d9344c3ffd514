"""Opens a worker when it is imported: `RAY_preload_python_modules=rayflame_workers.preload ray start`.

Ray imports it in every worker of the node, and survives only an ImportError in it.
"""

import os

from rayflame_workers import hook, startup

hook.install()

# A submitted job's driver, like any spawned child, is a new interpreter below a worker. Ray imports
# nothing there, and the shell in between does not pass on the worker's permission.
_folder = os.path.dirname(startup.__file__)
_others = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each != _folder]
os.environ["PYTHONPATH"] = os.pathsep.join([_folder, *(_others if any(_others) else ())])
