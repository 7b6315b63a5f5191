import re
from pathlib import Path

import gpudep

LAYERS = ["runtime", "primitives", "inputs", "features", "geometry", "planning", "statistics"]
LAYERS += ["nulls", "inference"]
LAYERS += ["screening", "simulations", "clustering", "datasets", "plots", "io", "cli", "__main__"]


def test_modules_import_only_from_their_own_layer_or_an_earlier_one():
    root = Path(gpudep.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = LAYERS.index(path.relative_to(root).parts[0].removesuffix(".py"))
        imported = re.findall(r"^(?:from|import) gpudep\.(\w+)", path.read_text("utf-8"), re.M)
        assert all(LAYERS.index(layer) <= own for layer in imported), path
