"""Towline plugin worker: reads its runtime and the script from the node."""

import sys

if sys.version_info < (3, 8):
    sys.exit("Towline needs Python 3.8 or later, and this is " + sys.version.split()[0])
# The working folder must not shadow a library.
sys.path[:] = [folder for folder in sys.path if folder]


def start():
    # type: () -> None
    """The annotation above is a comment, so that an older Python gets as far as the check of its version."""
    import os
    import pickle
    from importlib.machinery import ModuleSpec

    size = int.from_bytes(os.read(0, 8), "little")
    modules, name, source, fixed_time = pickle.loads(os.pread(1, size, 2048))
    sources = dict(zip(modules[::2], modules[1::2]))

    class Importer:
        def find_spec(self, name, path=None, target=None):
            # type: (str, object, object) -> ModuleSpec | None
            return ModuleSpec(name, self) if name in sources else None  # type: ignore[arg-type]

        def create_module(self, spec):
            # type: (ModuleSpec) -> None
            return None

        def exec_module(self, module):
            # type: (type[object]) -> None
            exec(compile(sources[module.__name__], "<towline>", "exec"), vars(module))  # type: ignore[arg-type]

    sys.meta_path.insert(0, Importer())
    import _towline_worker

    _towline_worker.serve(name, source, fixed_time)


start()
