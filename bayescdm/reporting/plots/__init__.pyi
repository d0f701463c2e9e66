from . import attributes as attributes
from . import canvas as canvas
from . import checks as checks
from . import comparison as comparison
from . import convergence as convergence
from . import persons as persons
from . import steps as steps
from . import subgroups as subgroups
